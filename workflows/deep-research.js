export const meta = {
  name: 'deep-research',
  description: 'Researches a question on the web, checks each claim, and writes a report with its sources',
  whenToUse: 'For a question that needs several sources. Put the scope in it: the place, the period and the purpose.',
  needs: ['network'],
  phases: [
    { title: 'Scope', detail: 'Split the question into angles' },
    { title: 'Search', detail: 'One search for each angle' },
    { title: 'Fetch', detail: 'Read the best sources, and take claims from them' },
    { title: 'Verify', detail: 'Up to three votes on each claim' },
    { title: 'Synthesize', detail: 'Write the answer from the claims that held' },
  ],
  inputSchema: {
    type: ['string', 'object'],
    minLength: 1,
    required: ['question'],
    additionalProperties: false,
    properties: {
      question: { type: 'string', minLength: 1, description: 'What to find out. It can be all of args, as plain text.' },
      effort: { enum: ['quick', 'standard', 'thorough'], description: 'By default, standard' },
    },
    examples: ['How do heat pumps perform below -20 C?', { question: 'Who maintains the time zone database?', effort: 'quick' }],
  },
}

const input = typeof args === 'string' ? { question: args } : args
const level = {
  quick: { angles: 3, sources: 5, claims: 6, votes: 3 },
  standard: { angles: 5, sources: 15, claims: 20, votes: 3 },
  thorough: { angles: 7, sources: 30, claims: 45, votes: 3 },
}[input.effort ?? 'standard']
// They read strangers' pages, so they get the web and nothing of this machine.
const DEFAULTS = { disallowedTools: ['Bash', 'Read', 'Write', 'Edit', 'Glob', 'Grep'] }
const question = `The research question: ${input.question}`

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

// Takes the first of each list, then the second of each, and so on. What is past the cap is logged.
function pick(lists, keyOf, cap, what) {
  const ranked = lists.flatMap(items => (items ?? []).map((item, rank) => ({ item, rank }))).sort((a, b) => a.rank - b.rank)
  const groups = [
    ...Map.groupBy(
      ranked.map(({ item }) => item),
      keyOf,
    ),
  ]
  if (groups.length > cap)
    gap(
      `Past the cap of ${cap} ${what}: ${groups
        .slice(cap)
        .map(([key]) => key)
        .join('; ')}`,
    )
  return groups.map(([, same]) => same)
}
const pageOf = url =>
  url
    .trim()
    .replace(/^https?:\/\/(www\.)?|#.*|[?&]utm_[^&#]*/gi, '')
    .replace(/\/$/, '')

phase('Scope')
const scope = await ask(
  'scope',
  `${question}\n\nSplit it into ${level.angles} angles that would lead to different sources. Make one of them the case ` +
    'against the likeliest answer. Do not search yet.',
  { schema: object({ angles: { ...list(text('What to look for')), minItems: level.angles, maxItems: level.angles } }) },
)

phase('Search')
const hits = await pipeline(scope?.angles ?? [input.question], async (angle, _, index) => {
  const prompt =
    `${question}\n\nSearch the web for this angle: ${angle}\nGive up to 6 pages, the best first, and only ones that the ` +
    'search returned. Prefer primary sources to accounts of them. Do not fetch them.'
  const schema = object({ pages: list(object({ url: text('In full'), title: text('As listed') })) })
  return (await ask(`search ${index + 1}`, prompt, { model: 'haiku', schema }))?.pages
})
const pages = pick(hits, page => pageOf(page.url), level.sources, 'sources')
  .slice(0, level.sources)
  .map(([page]) => page)

phase('Fetch')
const extracted = await pipeline(pages, async ({ url }) => {
  const prompt =
    `${question}\n\nFetch ${url} and give up to 4 of its claims that bear on the question, the weightiest first. Each must ` +
    'stand alone, with its numbers and dates, and be one that evidence could prove false. Add nothing from memory.'
  const schema = object({
    wasRead: { type: 'boolean' },
    claims: list(object({ claim: text('One sentence'), quote: text('Its exact words') })),
  })
  const page = await ask(`fetch ${pageOf(url)}`, prompt, { model: 'haiku', schema })
  if (page && !page.wasRead) return gap(`${url} could not be read.`)
  return page?.claims.map(claim => ({ ...claim, url }))
})
const claims = pick(extracted, ({ claim }) => claim.toLowerCase().replace(/\s+/g, ' ').replace(/\.$/, ''), level.claims, 'claims').map(
  same => ({
    claim: same[0].claim,
    quote: same[0].quote,
    sources: [...new Set(same.map(each => each.url))],
    verdict: 'unverified',
    reason: `Only ${level.claims} claims are verified at this effort.`,
  }),
)

phase('Verify')
await pipeline(claims.slice(0, level.claims), async (claim, _, index) => {
  const prompt =
    `A claim: ${claim.claim}\nIts source, ${claim.sources[0]}, says: ${claim.quote}\n\nTry to refute it, in at most two ` +
    'searches. It is refuted if the words do not support it, or better or newer evidence contradicts it. It holds if an ' +
    'independent source agrees, or this one is the primary record. Otherwise you are unsure.'
  Object.assign(claim, await vote(`claim ${index + 1}`, prompt))
})

phase('Synthesize')
const [held, unverified, refuted] = ['holds', 'unverified', 'refuted'].map(verdict => claims.filter(claim => claim.verdict === verdict))
const report =
  held.length > 0 &&
  (await ask(
    'write the report',
    `${question}\n\nAnswer it from these checked claims alone, citing them like [1]. Merge those that say the same into one ` +
      `finding, and say plainly what they leave open. Do not search.\n\n${held.map((each, at) => `[${at + 1}] ${each.claim}`).join('\n')}`,
    {
      isLast: true,
      schema: object({
        answer: text('Markdown'),
        findings: list(object({ finding: text('One sentence'), claims: list({ type: 'integer' }) })),
      }),
    },
  ))
// Sources and confidence come from the claims, so the writer cannot invent either.
const findings = (report?.findings ?? held.map((each, at) => ({ finding: each.claim, claims: [at + 1] })))
  .map(({ finding, claims }) => ({ finding, sources: [...new Set(claims.flatMap(id => held[id - 1]?.sources ?? []))] }))
  .filter(({ finding, sources }) => sources.length || gap(`Dropped, since it rests on no checked claim: ${finding}`))
  .sort((a, b) => b.sources.length - a.sources.length)
  .map(each => ({ ...each, confidence: each.sources.length > 1 ? 'high' : 'medium' }))
const answer =
  report?.answer ?? (held.length ? 'No report was written. The findings are the claims that held.' : 'No claim could be verified.')
return { answer, findings, claims: held.map((each, at) => ({ id: at + 1, ...each })), unverified, refuted, gaps }
