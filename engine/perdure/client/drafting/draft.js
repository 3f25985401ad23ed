export const meta = { name: 'draft', description: 'Writes a workflow script, or mends one' }

const brief = `Write a workflow script for the task below. Do not carry the task out yourself.

First look at the workspace: its layout, its languages, and how it is tested. Then write prompts that name its real
paths and commands, with as few calls as will do the task well. The script is tried with sample answers, with the first
of its inputSchema's examples, and again with some agents giving null. It must end each time.

Give it a short meta.name in kebab-case. These are taken: ${args.taken.join(', ')}.

<task>
${args.task}
</task>

<guide>
${args.guide}
</guide>`

const repair = `You wrote the script below, and it did not pass. Mend it, change nothing else, and give all of it again.

<fault>
${args.fault}
</fault>

<script>
${args.script}
</script>`

const written = await agent(args.fault ? `${brief}\n\n${repair}` : brief, {
  label: args.fault ? 'mend the script' : 'write the script',
  schema: {
    type: 'object',
    properties: { script: { type: 'string', description: 'The whole file, with no code fence' } },
    required: ['script'],
  },
})
if (!written) throw new Error('The model gave no script.')
return written.script
