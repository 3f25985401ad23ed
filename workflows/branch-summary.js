export const meta = {
  name: 'branch-summary',
  description: 'Says what the current branch changes and why, as a headline and a short paragraph',
  whenToUse: 'For a pull request, a stand-up or a hand-over. It changes nothing.',
  phases: [
    { title: 'Diff', detail: 'Find where the branch began and what it touches' },
    { title: 'Summarise', detail: 'Read the changes and explain them' },
    { title: 'Polish', detail: 'Tighten the text and give it a headline' },
  ],
  inputSchema: {
    type: 'object',
    properties: { base: { type: 'string', description: 'The branch to compare with. By default, the main one.' } },
    additionalProperties: false,
    examples: [{}, { base: 'origin/release' }],
  },
}

const object = properties => ({ type: 'object', properties, required: Object.keys(properties) })
const text = description => ({ type: 'string', description })
const MAX_LISTED_FILES = 200

phase('Diff')
const base = args?.base ? JSON.stringify(args.base) : 'the default branch (origin/HEAD, or else main or master)'
const diff = await agent(
  `Find the commit where the current branch left ${base}, and the files that differ between it and HEAD. ` +
    'Use git merge-base and git diff --name-only. If the base does not exist, give an empty mergeBase.',
  {
    label: 'find the changes',
    agentType: 'Explore',
    model: 'haiku',
    schema: object({ mergeBase: text('The commit hash'), files: { type: 'array', items: { type: 'string' } } }),
  },
)
if (!diff?.mergeBase) throw new Error('The base of this branch was not found. Name it with --arg base=BRANCH.')
const scope = { mergeBase: diff.mergeBase, filesChanged: diff.files.length }
if (diff.files.length === 0) return { headline: 'No changes', summary: 'The branch has no changes of its own.', ...scope }
log(`Files changed since ${diff.mergeBase.slice(0, 12)}: ${diff.files.length}`)

phase('Summarise')
const draft = await agent(
  `Explain this branch to a colleague who is about to review it. Read git log and git diff for ${diff.mergeBase}..HEAD, ` +
    'and open a file where the diff alone is unclear. In one paragraph, say what behaves differently now, why ' +
    '(only if the commits or the code show it), and what deserves the closest look. Name real files and functions.\n\n' +
    `It changes ${diff.files.length} files, among them:\n${diff.files.slice(0, MAX_LISTED_FILES).join('\n')}`,
  { label: 'explain them', agentType: 'Explore' },
)
if (!draft) throw new Error('No summary could be written.')

phase('Polish')
const polished = await agent(
  'Edit this summary of a branch down to five plain sentences at most. Keep every name and every warning, and add ' +
    `no fact. Give it a headline that would do as a commit subject. You need no tools.\n\n${draft}`,
  {
    label: 'tighten the text',
    agentType: 'Explore',
    model: 'haiku',
    schema: object({ headline: { ...text('Imperative, with no full stop'), maxLength: 72 }, summary: text('The paragraph') }),
  },
)

// The draft is paid for, so it stands in if polishing fails.
return { headline: polished?.headline ?? null, summary: polished?.summary ?? draft, ...scope }
