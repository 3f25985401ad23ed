export const meta = {
  name: 'investigate',
  description: 'Finds the root cause of an error or an incident, by trying to refute rival explanations',
  whenToUse: 'When the cause matters and the fix can wait. Give the symptom, and any log or trace. It changes nothing.',
  phases: [
    { title: 'Gather', detail: 'Collect logs, traces, a reproduction and a timeline' },
    { title: 'Hypothesize', detail: 'Three rival explanations' },
    { title: 'Verify', detail: 'Try to refute each' },
    { title: 'Report', detail: 'Write up what survived, with a fix' },
  ],
  inputSchema: {
    type: ['string', 'object'],
    minLength: 1,
    required: ['question'],
    additionalProperties: false,
    properties: {
      question: { type: 'string', minLength: 1, description: 'What went wrong. It can be all of args, as plain text.' },
      effort: { enum: ['quick', 'standard', 'thorough'], description: 'By default, standard' },
    },
    examples: ['Why does the nightly export time out since Monday?', { question: 'Why is test_login flaky?', effort: 'thorough' }],
  },
}

const input = typeof args === 'string' ? { question: args } : args
const level = {
  quick: { hypotheses: 2, votes: 1 },
  standard: { hypotheses: 3, votes: 1 },
  thorough: { hypotheses: 5, votes: 3 },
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

const BALLOT = object({ verdict: { enum: ['holds', 'refuted', 'unsure'] }, reason: text('The evidence, in a few sentences') })
const count = (ballots, verdict) => ballots.filter(ballot => ballot?.verdict === verdict).length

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

const LEADS = [
  'what changed lately in the code, its settings or its dependencies',
  'the data: its size, its shape, or a case that the code never expected',
  'the surroundings: timing, concurrency, limits and other services',
  'an old fault that something new has brought to light',
  'the evidence itself: a misleading message, or a broken test or measurement',
]
const HYPOTHESIS = object({
  location: text('Where the fault lies, as path:line or the name of a setting or service'),
  cause: text('The chain from there to the symptom'),
  prediction: text('Something that can be checked, and is true only if this is the cause'),
})

phase('Gather')
const evidence = await ask(
  'gather',
  `Collect the evidence on this: ${input.question}\n\nFind the exact errors and the code that gives them, the logs, and the ` +
    'commits around when it began. Reproduce it if that is harmless. Give a timeline and the facts, each with its source, ' +
    'and say what you looked for and did not find. Offer no theory.',
)
const brief = `The problem: ${input.question}\n\nThe evidence:\n${evidence ?? 'None was gathered. Look for yourself.'}`

phase('Hypothesize')
const seen = new Map()
await pipeline(
  LEADS.slice(0, level.hypotheses),
  (lead, _, index) =>
    ask(
      `hypothesis ${index + 1}`,
      `${brief}\n\nGive the one likeliest cause, starting from ${lead}. Read the code before you settle on it.`,
      {
        phase: 'Hypothesize',
        schema: HYPOTHESIS,
      },
    ),
  async (hypothesis, _, index) => {
    const key = `${hypothesis.location} ${hypothesis.cause}`.toLowerCase().replace(/\s+/g, ' ')
    if (seen.has(key)) return log(`Hypothesis ${index + 1} repeats another.`)
    seen.set(key, hypothesis)
    const prompt =
      `${brief}\n\nA proposed cause, at ${hypothesis.location}: ${hypothesis.cause}\nIt predicts: ${hypothesis.prediction}\n\n` +
      'Try to refute it. Test the prediction, and look for a fact that it cannot explain. It holds only if you checked and it passed.'
    Object.assign(hypothesis, await vote(`hypothesis ${index + 1}`, prompt))
  },
)

phase('Report')
const [survivors, unverified, refuted] = ['holds', 'unverified', 'refuted'].map(verdict =>
  [...seen.values()].filter(each => each.verdict === verdict),
)
// With no survivor the writer is given no place for a cause, so a guess cannot pass for one.
const conclusion = survivors.length ? { rootCause: text('With the evidence for it'), fix: text('The smallest that removes the cause') } : {}
const report = await ask(
  'write the report',
  `${brief}\n\nThe hypotheses and their verdicts:\n${JSON.stringify([...seen.values()], null, 1)}\n\n` +
    (survivors.length
      ? 'Write up the root cause from those that hold. If several do, say whether they are one chain or what would tell them apart.'
      : 'None holds. Say what is ruled out and what is still open, and name no cause.'),
  { isLast: true, schema: object({ summary: text('A paragraph'), ...conclusion, nextSteps: list(text()) }) },
)
return {
  summary: report?.summary ?? 'No report was written.',
  rootCause: survivors.length ? (report?.rootCause ?? survivors[0].cause) : null,
  fix: survivors.length ? (report?.fix ?? null) : null,
  nextSteps: report?.nextSteps ?? [],
  survivors,
  unverified,
  refuted,
  gaps,
}
