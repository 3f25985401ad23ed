export const meta = {
  name: 'bughunt',
  description: 'Hunts for bugs in the current branch until no more turn up, and has each one voted on',
  whenToUse: 'Before merging a large or risky change. It changes nothing.',
  phases: [
    { title: 'Scope', detail: 'Find where the branch began, and what it touches' },
    { title: 'Find', detail: 'Three finders at a time, each replaced as it ends, until a streak of them finds nothing' },
    { title: 'Verify', detail: 'Five votes on each bug, or two if both refute it' },
    { title: 'Synthesize', detail: 'Merge the confirmed bugs that are one and the same' },
  ],
  inputSchema: {
    type: 'object',
    additionalProperties: false,
    properties: {
      base: { type: 'string', minLength: 1, description: 'What to compare with. By default, the main branch.' },
      effort: { enum: ['quick', 'standard', 'thorough'], description: 'By default, standard' },
    },
    examples: [{}, { base: 'origin/release', effort: 'thorough' }],
  },
}

const input = args ?? {}
const level = {
  quick: { dryStreak: 1, maxDeep: 3, votes: 3, maxFindings: 8 },
  standard: { dryStreak: 3, maxDeep: 10, votes: 5, maxFindings: 20 },
  thorough: { dryStreak: 5, maxDeep: 24, votes: 5, maxFindings: 50 },
}[input.effort ?? 'standard']
const DEFAULTS = { agentType: 'Explore', model: 'inherit' }

const object = properties => ({ type: 'object', properties, required: Object.keys(properties) })
const text = description => ({ type: 'string', description })
const list = items => ({ type: 'array', items })

const gaps = []
function gap(what) {
  log(what)
  gaps.push(what)
  return null
}

const calls = { open: 0, settled: 0, spentBefore: budget.spent() }
/**
 * An agent that fails gives null. So does one that the budget has no room for, beside those open and the last one.
 * @type {(label: string, prompt: string, options?: any) => Promise<any>}
 */
async function ask(label, prompt, { isLast, ...options } = {}) {
  const usual = Math.max(1000, (budget.spent() - calls.spentBefore) / (calls.settled || 1))
  if (budget.remaining() < usual * (isLast ? 0.5 : calls.open + 2)) return gap(`${label}: left out to keep within the budget.`)
  calls.open++
  const answer = await agent(prompt, { label, ...DEFAULTS, ...options }).catch(error => log(`${label}: ${error.message}`))
  calls.open--
  calls.settled++
  return answer || gap(`${label}: no answer.`)
}

phase('Scope')
const base = input.base ? JSON.stringify(input.base) : 'the default branch (origin/HEAD, or else main or master)'
const scope = await ask(
  'scope',
  `Use git merge-base to find where HEAD left ${base}. List the files that differ between that commit and the working ` +
    'tree, untracked ones included. Note any rule in the contributing guide or lint settings that bears on them.',
  {
    model: 'haiku',
    schema: object({
      mergeBase: text('The hash, or nothing if there is no such base'),
      files: list(text('A path')),
      rules: text('Briefly'),
    }),
  },
)
if (scope?.mergeBase === '') throw new Error('The base of this branch was not found. Name it with the arg "base".')
if (scope?.files.length === 0) return { summary: 'The branch has no changes.', findings: [], unverified: [], refuted: [], gaps }
const change = scope
  ? `The change under review is git diff ${scope.mergeBase}, with any untracked files. The project's rules: ${scope.rules}`
  : `The change under review is all that differs between the working tree and its merge base with ${base}.`

const SEVERITIES = ['critical', 'high', 'medium', 'low']
const bySeverity = (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity)
const place = finding => `${finding.file.replace(/^\.\//, '')}:${finding.line}`
const BALLOT = object({ verdict: { enum: ['holds', 'refuted', 'unsure'] }, reason: text('The evidence, in a few sentences') })
const count = (ballots, verdict) => ballots.filter(ballot => ballot?.verdict === verdict).length
const FOUND = object({
  bugs: list(
    object({
      file: text('From the root of the repository'),
      line: { type: 'integer' },
      kind: { enum: ['logic', 'errors', 'concurrency', 'resources', 'security', 'interface'] },
      severity: { enum: SEVERITIES },
      title: text('One line'),
      detail: text('The input or the order of events that sets it off, and what then goes wrong'),
    }),
  ),
})
const RAPID = [
  'conditions, bounds, and empty or missing values',
  'error paths, clean-up, and what is left half done by a failure',
  'callers and data that the change did not update to match',
]
const DEEP = [
  'Follow each value from where it enters to where it is stored or shown, and distrust all that comes from outside.',
  'Work out what must stay true of shared state, and look for an order of events, retry or restart that breaks it.',
  'Read the removed lines. What did they guarantee, and who still relies on that?',
  'Compare the code with what its tests, types and documentation promise, and try the cases that the tests leave out.',
]
const DOUBTS = [
  'Can any real caller reach this state?',
  'Does a guard, a type or a later step already deal with it?',
  'Trace it line by line with concrete values, or run it.',
  'Is it intended, by the tests, the comments or the commit messages?',
  'Did this change cause it, and is the harm real?',
]

// Gives those that are new. Refuted ones stay in `seen`, so that nobody pays to refute them again.
const seen = new Map()
function admit(found) {
  return found.sort(bySeverity).filter(finding => {
    const key = `${place(finding)} ${finding.kind}`
    if (seen.has(key)) return false
    seen.set(key, Object.assign(finding, { verdict: 'unverified', number: seen.size + 1 }))
    return true
  })
}
function isOverCap(finding) {
  if (finding.number <= level.maxFindings) return false
  finding.reason = `Only the first ${level.maxFindings} findings are verified at this effort.`
  gap(`${place(finding)} ${finding.title}: ${finding.reason}`)
  return true
}

// Two refutations end it, so two votes go first. A missing vote counts for neither side.
async function verify(bug) {
  if (isOverCap(bug)) return
  const cast = doubt =>
    ask(
      `verify ${place(bug)} #${DOUBTS.indexOf(doubt) + 1}`,
      `${change}\n\nSomeone reports a bug at ${place(bug)}: ${bug.title}\n${bug.detail}\n\nTry to prove them wrong from the code. ` +
        `Begin here: ${doubt} Say that it holds only if you have traced the failure yourself.`,
      { phase: 'Verify', schema: BALLOT },
    )
  const ballots = await pipeline(DOUBTS.slice(0, 2), cast)
  if (count(ballots, 'refuted') < 2) ballots.push(...(await pipeline(DOUBTS.slice(2, level.votes), cast)))
  bug.verdict = count(ballots, 'refuted') >= 2 ? 'refuted' : count(ballots, 'holds') > level.votes / 2 ? 'holds' : 'unverified'
  bug.reason = ballots.find(ballot => ballot?.verdict === bug.verdict)?.reason ?? `No verdict had enough of ${level.votes} votes.`
}

// Gives how many new bugs it found, or null. Their verification starts at once, and is awaited at the end.
const verifying = []
async function find(label, method) {
  const known = [...seen.values()].map(bug => `\n- ${place(bug)} ${bug.title}`).join('')
  const found = await ask(
    label,
    `${change}\n\nFind bugs that it brings in. ${method} Report only wrong behaviour that you can say how to set off, and no ` +
      `matters of style. An empty list is a good answer.${known && `\n\nThese are known, so leave them out:${known}`}`,
    { phase: 'Find', schema: FOUND },
  )
  if (!found) return null
  const fresh = admit(found.bugs)
  verifying.push(...fresh.map(verify))
  return fresh.length
}
const findRapidly = (focus, _, index) => find(`rapid ${index + 1}`, `Make one quick pass over the diff, for ${focus}.`)
const findDeeply = index => find(`deep ${index + 1}`, `Read the changed files whole, with their callers. ${DEEP[index % DEEP.length]}`)

phase('Find')
let [started, dry] = [0, 0]
await pipeline(RAPID, async (...lane) => {
  await findRapidly(...lane)
  while (dry < level.dryStreak && started < level.maxDeep) {
    const fresh = await findDeeply(started++)
    if (fresh !== null) dry = fresh ? 0 : dry + 1 // a finder that failed says nothing of what is left
  }
})
if (dry < level.dryStreak) gap(`The hunt ended at its cap of ${level.maxDeep} deep finders, before it ran dry.`)
await Promise.all(verifying)

phase('Synthesize')
const having = verdict => [...seen.values()].filter(finding => finding.verdict === verdict).sort(bySeverity)
const [confirmed, unverified, refuted] = ['holds', 'unverified', 'refuted'].map(having)
// The agent only groups them, so it can neither lose a finding nor add one.
const grouped =
  confirmed.length > 1 &&
  (await ask(
    'merge duplicates',
    'Which of these findings are one and the same, so that one edit would settle them all? You need no tools.\n\n' +
      confirmed.map((finding, id) => `${id}. ${place(finding)} ${finding.title}: ${finding.detail}`).join('\n'),
    { model: 'haiku', isLast: true, schema: object({ duplicates: list(list({ type: 'integer' })) }) },
  ))
const findings = new Map(confirmed.entries())
for (const group of grouped?.duplicates ?? []) {
  const [first, ...others] = [...findings.keys()].filter(id => group.includes(id))
  for (const id of others) {
    findings.get(first).alsoAt = [...(findings.get(first).alsoAt ?? []), place(confirmed[id]), ...(confirmed[id].alsoAt ?? [])]
    findings.delete(id)
  }
}
const summary = `${findings.size} confirmed, ${unverified.length} unverified, ${refuted.length} refuted.`
return {
  summary: summary + (gaps.length ? ' The work is incomplete: see gaps.' : ''),
  findings: [...findings.values()],
  unverified,
  refuted,
  gaps,
}
