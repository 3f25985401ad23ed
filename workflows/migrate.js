export const meta = {
  name: 'migrate',
  description: 'Changes a codebase unit by unit, and delivers a branch that passes its checks',
  whenToUse: 'For one kind of change across many files, where tests can tell whether it was done right.',
  needs: ['exec'],
  phases: [
    { title: 'Survey', detail: 'Find the units, and prove that the checks pass and can fail' },
    { title: 'Pilot', detail: 'Migrate a few units, and ask whether to go on' },
    { title: 'Migrate', detail: 'For each unit: change, check, fix, review, merge' },
  ],
  inputSchema: {
    type: 'object',
    required: ['goal', 'check', 'fullCheck'],
    additionalProperties: false,
    properties: {
      goal: { type: 'string', minLength: 1, description: 'What each unit should become' },
      files: {
        description: 'A glob, or a list of units, each a path or a list of paths. Left out, an agent finds them.',
        anyOf: [
          { type: 'string', minLength: 1 },
          { type: 'array', items: { type: ['string', 'array'], items: { type: 'string' }, minItems: 1 } },
        ],
      },
      group: { enum: ['file', 'folder'], description: "What makes one unit of a glob's files. By default, a file." },
      check: { type: 'string', minLength: 1, description: 'A shell command that checks one unit. Its files are "$@".' },
      fullCheck: { type: 'string', minLength: 1, description: 'A shell command that checks everything' },
      setup: { type: 'string', minLength: 1, description: 'A shell command that prepares a fresh tree' },
      pilot: { type: 'integer', minimum: 0, description: 'How many units to try first. By default, 3.' },
      approve: { type: 'boolean', description: 'Whether to ask after the pilot. By default, true.' },
      fixRounds: { type: 'integer', minimum: 0, description: 'How often a unit may be sent back. By default, 3.' },
    },
    examples: [{ goal: 'Add type annotations', files: 'src/**/*.py', check: 'mypy "$@"', fullCheck: 'pytest -q' }],
  },
}

const { goal, check, fullCheck, setup, pilot = 3, approve = true, fixRounds = 3 } = args
const MAX_CONFLICTS = 20
const VERDICT = {
  type: 'object',
  required: ['approved', 'notes'],
  properties: { approved: { type: 'boolean' }, notes: { type: 'string', description: 'What must change, if anything' } },
}

const tail = ran => `${ran.timedOut ? 'It timed out.\n' : ''}${ran.stdout}\n${ran.stderr}`.trim().slice(-6000)
const run = (command, worktree, label) => perdure.exec(command, { worktree, label, repeatable: true })
// File names go in as arguments, so the shell never reads them as code.
const checkUnit = (unit, worktree) =>
  run(['bash', '-c', check, 'check', ...unit.files.map(file => file.replace(/^-/, './-'))], worktree, `check ${unit.key}`)

async function findUnits(scratch) {
  if (Array.isArray(args.files)) return args.files.map(unit => [unit].flat()).map(files => ({ key: files[0], files }))
  let files
  if (args.files) {
    const listed = await run(['git', 'ls-files', '-z', '--', `:(glob)${args.files}`], scratch, 'list the files')
    if (listed.exitCode) throw new Error(`The files could not be listed: ${tail(listed)}`)
    files = listed.stdout.split('\0').filter(Boolean)
  } else {
    const schema = { type: 'object', required: ['files'], properties: { files: { type: 'array', items: { type: 'string' } } } }
    const prompt = `List every file that has to change for this goal, by its path from the working directory.\n\n${goal}`
    files = (await agent(prompt, { label: 'find the files', agentType: 'Explore', worktree: scratch, schema }))?.files
    if (!files) throw new Error('No agent could find the files. Give them with --arg files=GLOB.')
  }
  const keyOf = file => (args.group === 'folder' ? file.replace(/[^/]*$/, '') || './' : file)
  return [...Map.groupBy(new Set(files), keyOf)].map(([key, files]) => ({ key, files }))
}

// A check that passes whatever the code is would let every mistake through.
async function proveChecks(unit, scratch) {
  const baseline = await run(fullCheck, scratch, 'baseline')
  if (baseline.exitCode) throw new Error(`fullCheck fails before any change, so nothing could merge:\n${tail(baseline)}\nCommit a mend and start a new run, since a resume would begin from the same commit.`)
  const [file] = unit.files
  // Its key holds the commands, so that a resume with other ones breaks the file again.
  const canary = perdure.worktree({ key: ['canary', file, check, fullCheck, setup].join(' '), setup })
  const broke = await run(['sh', '-c', 'test -f "$0" && echo ")]} broken on purpose {[(" > "$0"', file], canary, `break ${file}`)
  if (broke.exitCode) throw new Error(`${file} is not a committed file.`)
  const [quick, full] = [await checkUnit(unit, canary), await run(fullCheck, canary, 'check the broken tree')]
  await run(['git', '--literal-pathspecs', 'checkout', '--', file], canary, `restore ${file}`)
  if (!full.exitCode) throw new Error(`fullCheck passes with ${file} broken. Give one that covers it.`)
  if (!quick.exitCode) throw new Error(`check passes with ${file} broken. Give one that covers "$@".`)
}

// Units that conflict in one file take turns. Otherwise each that landed would send all the others back.
const turns = new Map()
async function takeTurn(file) {
  const before = turns.get(file)
  let end
  turns.set(file, new Promise(resolve => (end = resolve)))
  await before
  return end
}

// Gives nothing if the unit has merged, and otherwise why it has not.
async function migrate(unit, turn) {
  const worktree = perdure.worktree({ key: unit.key, setup })
  const brief = `The goal of a migration:\n${goal}\n\nThis unit's files:\n${unit.files.join('\n')}\n\n`
  const rules =
    '\n\nOther agents have the other files, so change those only where this unit cannot work otherwise. ' +
    'Never weaken a test or a check to make it pass, and do not commit.'
  let job = { verb: 'migrate', text: `Migrate this unit. It will be checked with: ${check}` }
  let [fixes, conflicts] = [0, 0]
  for (;;) {
    if ((await agent(brief + job.text + rules, { label: `${job.verb} ${unit.key}`, worktree })) === null) {
      return { why: 'Its agent failed.' }
    }
    const fault = await attemptMerge(unit, worktree, brief)
    if (!fault) return undefined
    if (fault.conflicts ? ++conflicts > MAX_CONFLICTS : ++fixes > fixRounds) return { why: fault.why, detail: fault.detail }
    if (fault.conflicts) turn.end ??= await takeTurn(fault.conflicts[0])
    job = fault.conflicts
      ? { verb: 'resolve', text: `Other units have landed, and conflict with this one. Keep what both sides meant, and leave no conflict markers. A deleted or binary file has none: see each side with git show COMMIT:PATH.\n\n${fault.detail}` }
      : { verb: 'fix', text: `This unit has been migrated (see git diff HEAD), and needs mending. ${fault.why}\n\n${fault.detail}` }
  }
}

async function attemptMerge(unit, worktree, brief) {
  const quick = await checkUnit(unit, worktree)
  if (quick.exitCode) return { why: 'Its check fails.', detail: tail(quick) }

  const review = await agent(
    `${brief}Review the uncommitted change (git status, git diff HEAD). Its check passes. Approve it if it meets the goal ` +
      'in all of these files, changes no behaviour by accident, and weakens no test. Matters of taste are no reason to refuse.',
    { label: `review ${unit.key}`, agentType: 'Explore', worktree, schema: VERDICT },
  )
  if (!review) throw new Error('Its review failed.')
  if (!review.approved) return { why: 'The reviewer refused it.', detail: review.notes }

  const merge = await perdure.merge(worktree, { check: fullCheck, message: `Migrate ${unit.key}` })
  if (!merge) throw new Error('Its merge was skipped.')
  if (merge.conflicts.length) return { why: 'It conflicts with the branch.', detail: merge.conflictNotes, conflicts: merge.conflicts }
  return merge.merged ? undefined : { why: 'The full check fails with it on the branch.', detail: tail(merge.check) }
}

phase('Survey')
const scratch = perdure.worktree({ key: `survey ${setup ?? ''}`.trim(), setup })
const units = await findUnits(scratch)
if (new Set(units.map(unit => unit.key)).size < units.length) throw new Error('Two units begin with the same file.')
const done = new Set(await perdure.merged())
const todo = units.filter(unit => !done.has(unit.key))
const report = { branch: perdure.branch, merged: [], mergedEarlier: units.length - todo.length, notMerged: [] }
log(units.length ? `${units.length} units, of which ${todo.length} are not yet on ${perdure.branch}` : 'No file matches.')
if (todo.length === 0) return report
await proveChecks(todo[0], scratch)

async function migrateAll(batch) {
  await pipeline(batch, async unit => {
    const turn = {}
    const left = await migrate(unit, turn).catch(error => ({ why: error.message }))
    turn.end?.()
    if (left) console.warn(`${unit.key} did not merge. ${left.why}`)
    if (left) report.notMerged.push({ unit: unit.key, ...left })
    else report.merged.push(unit.key)
    perdure.checkpoint({ branch: report.branch, units: todo.length, merged: report.merged.length, notMerged: report.notMerged.length })
  })
}

phase('Pilot')
const first = todo.filter(unit => units.slice(0, pilot).includes(unit))
const rest = todo.filter(unit => !first.includes(unit))
const before = perdure.usage()
await migrateAll(first)

if (approve && rest.length) {
  const { costUsd, elapsedMs } = perdure.usage()
  const waves = Math.ceil(rest.length / budget().maxConcurrentAgents)
  const projection =
    `The other ${rest.length} should take about ${Math.ceil((waves * (elapsedMs - before.elapsedMs)) / 60000)} min ` +
    `and $${(((costUsd - before.costUsd) / first.length) * rest.length).toFixed(2)}.`
  const detail = [
    first.length ? `${report.merged.length} of ${first.length} pilot units merged. ${projection}` : `${rest.length} units are left.`,
    ...report.notMerged.map(({ unit, why }) => `${unit}: ${why}`),
    `To see the changes: git log -p HEAD..${perdure.branch}`,
  ].join('\n')
  if (!(await perdure.ask('Migrate the rest?', { detail, schema: { type: 'boolean' } }))) {
    const why = 'It was not approved. To go on after all, resume with --arg approve=false.'
    return { ...report, notMerged: [...report.notMerged, ...rest.map(unit => ({ unit: unit.key, why }))] }
  }
}

phase('Migrate')
await migrateAll(rest)
return report
