export const meta = {
  name: 'review-branch',
  description: 'Reviews the current branch in six dimensions, and keeps the findings that survive a challenge',
  whenToUse: 'For a code review before merging. It changes nothing.',
  phases: [
    { title: 'Scope', detail: 'Find where the branch began, and what it touches' },
    { title: 'Review', detail: 'Bugs, simplicity, architecture, dead code, practices and consistency' },
    { title: 'Verify', detail: 'Try to refute each finding' },
    { title: 'Report', detail: 'Merge duplicates and rank the rest' },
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
  quick: { reviewers: 2, votes: 1, maxFindings: 10 },
  standard: { reviewers: 6, votes: 3, maxFindings: 25 },
  thorough: { reviewers: 6, votes: 5, maxFindings: 60 },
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

const DIMENSIONS = {
  bugs: 'wrong behaviour, with the input that sets it off',
  simplicity: 'code that a shorter or plainer version would replace, with that version',
  architecture: 'logic in the wrong layer, dependencies that point the wrong way, and abstractions that leak',
  'dead code': 'what the change adds or leaves that nothing uses; search before you say so',
  practices: 'swallowed errors, unchecked input, exposed secrets, and new behaviour that has no test',
  consistency: 'departures from how this project already does the same thing, with the place where it does',
}
const SEVERITIES = ['critical', 'high', 'medium', 'low']
const bySeverity = (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity)
const place = finding => `${finding.file.replace(/^\.\//, '')}:${finding.line}`
const foundOf = kinds =>
  object({
    findings: list(
      object({
        file: text('From the root of the repository'),
        line: { type: 'integer' },
        kind: { enum: kinds },
        severity: { enum: SEVERITIES },
        title: text('One line'),
        detail: text('Why it matters, and what to do instead'),
      }),
    ),
  })
const BALLOT = object({ verdict: { enum: ['holds', 'refuted', 'unsure'] }, reason: text('The evidence, in a few sentences') })
const count = (ballots, verdict) => ballots.filter(ballot => ballot?.verdict === verdict).length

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

// A majority of all the votes decides, so a missing one counts for neither side. The rest are cast only if needed.
async function vote(name, prompt) {
  const quorum = Math.ceil(level.votes / 2)
  const ballots = []
  let asked = 0
  const cast = () => ask(`verify ${name} #${++asked}`, prompt, { phase: 'Verify', schema: BALLOT })
  for (const size of [quorum, level.votes - quorum]) {
    ballots.push(...(await parallel(Array.from({ length: size }, () => cast))))
    const verdict = ['holds', 'refuted'].find(each => count(ballots, each) >= quorum)
    if (verdict) return { verdict, votes: count(ballots, verdict), reason: ballots.find(ballot => ballot?.verdict === verdict).reason }
  }
  return { verdict: 'unverified', reason: `No verdict had ${quorum} of ${level.votes} votes.` }
}

function review(kinds) {
  const prompt =
    `${change}\n\nReview it for these alone:\n${kinds.map(kind => `- ${kind}: ${DIMENSIONS[kind]}`).join('\n')}\n\n` +
    'Read the code around each hunk. Report what you would hold up a merge for or be glad to be told, and nothing that a ' +
    'formatter would settle. An empty list is a good answer.'
  return ask(`review ${kinds.join(', ')}`, prompt, { phase: 'Review', schema: foundOf(kinds) })
}

async function verify(finding) {
  if (isOverCap(finding)) return
  const prompt =
    `${change}\n\nA reviewer says of ${place(finding)} (${finding.kind}): ${finding.title}\n${finding.detail}\n\n` +
    'Argue for the author, from the code. It is refuted if it misreads the code, was there before this change, or is only ' +
    'a matter of taste. It holds if you checked it and found no defence.'
  Object.assign(finding, await vote(place(finding), prompt))
}

phase('Review')
const shares = Array.from({ length: level.reviewers }, (_, share) =>
  Object.keys(DIMENSIONS).filter((_, at) => at % level.reviewers === share),
)
await pipeline(shares, review, found => pipeline(admit(found.findings), verify))

phase('Report')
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
