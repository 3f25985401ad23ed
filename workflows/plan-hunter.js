export const meta = {
  name: 'plan-hunter',
  description: 'Drafts four plans for an idea, has four judges rank them, and improves the winner with the best of the rest',
  whenToUse: 'When the way to build something is still open. Say what is fixed, what is out of scope, and what success is.',
  phases: [
    { title: 'Scope', detail: 'Draw out the goals, constraints and assumptions' },
    { title: 'Draft', detail: 'Four planners, each with another priority' },
    { title: 'Judge', detail: 'Four judges rank the drafts' },
    { title: 'Synthesize', detail: 'Finish the winner with ideas from the others' },
  ],
  inputSchema: {
    type: ['string', 'object'],
    minLength: 1,
    required: ['idea'],
    additionalProperties: false,
    properties: {
      idea: { type: 'string', minLength: 1, description: 'What to plan. It can be all of args, as plain text.' },
      effort: { enum: ['quick', 'standard', 'thorough'], description: 'By default, standard' },
    },
    examples: ['Add offline mode to the mobile app', { idea: 'Move the job queue to PostgreSQL', effort: 'quick' }],
  },
}

const input = typeof args === 'string' ? { idea: args } : args
const level = {
  quick: { planners: 2, judges: 2 },
  standard: { planners: 4, judges: 4 },
  thorough: { planners: 4, judges: 4, effort: 'high', isChallenged: true },
}[input.effort ?? 'standard']
const DEFAULTS = { agentType: 'Explore', model: 'inherit', effort: level.effort }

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

const LENSES = [
  ['mvp', 'Reach something usable as early as possible, and say what you put off.'],
  ['risk', 'Test first whatever is likeliest to sink it, and give each step a way back.'],
  ['dependency', 'Order the work by what blocks what, and show what can go on side by side.'],
  ['user', 'Work back from what its users do, so that each step leaves them better off.'],
]
const JUDGES = [
  'an engineer who would have to build it',
  'the owner who pays for it and wants the goals met',
  'the operator who is woken when it breaks',
  'the maintainer who inherits it in two years',
]

phase('Scope')
const scope = await ask(
  'scope',
  `An idea is to be planned: ${input.idea}\n\nLook at what this workspace already has that bears on it. Give its goals, its ` +
    'hard constraints, and what has to be assumed because the idea does not say. Do not plan it.',
  { schema: object({ goals: list(text()), constraints: list(text()), assumptions: list(text()) }) },
)
const brief = `The idea: ${input.idea}${scope ? `\n\nIts scope: ${JSON.stringify(scope, null, 1)}` : ''}`

phase('Draft')
const drafted = await pipeline(LENSES.slice(0, level.planners), async ([lens, priority]) => {
  const prompt = `${brief}\n\nPlan it. ${priority} For each step give what is done, where, and how to tell that it worked. Keep to two pages.`
  const plan = await ask(`draft ${lens}`, prompt)
  return plan && { lens, plan }
})
const drafts = drafted.filter(Boolean).map((draft, at) => ({ ...draft, letter: 'ABCD'[at] }))
if (drafts.length === 0) return { plan: null, winner: null, ranking: [], assumptions: scope?.assumptions ?? [], gaps }
const shown = plans => plans.map(({ letter, plan }) => `# Plan ${letter}\n${plan}`).join('\n\n')

phase('Judge')
const letters = drafts.map(draft => draft.letter)
const RANKED = object({
  ranking: {
    ...list({ enum: letters }),
    minItems: letters.length,
    maxItems: letters.length,
    uniqueItems: true,
    description: 'The best first',
  },
  ideas: list(text('Something in a plan that the best one should take over')),
})
const judged = await pipeline(drafts.length > 1 ? JUDGES.slice(0, level.judges) : [], (judge, _, index) => {
  // Each sees another plan first, since judges favour the first that they read.
  const turned = drafts.map((_, at) => drafts[(at + index) % drafts.length])
  const prompt = `${brief}\n\nRank these plans as ${judge}. Judge by what would happen if each were followed, and not by length or polish.`
  return ask(`judge ${index + 1}`, `${prompt}\n\n${shown(turned)}`, { schema: RANKED })
})
const ballots = judged.filter(Boolean)
const ranking = drafts
  .map(({ lens, letter }) => {
    const places = ballots.map(ballot => ballot.ranking.indexOf(letter) + 1)
    return { lens, letter, votes: places.filter(place => place === 1).length, places: places.reduce((a, b) => a + b, 0) }
  })
  .sort((a, b) => b.votes - a.votes || a.places - b.places)
const winner =
  ballots.length > level.judges / 2 ? drafts.find(draft => draft.lens === ranking[0].lens) : gap('Too few judges voted to name a winner.')

phase('Synthesize')
const faults =
  winner &&
  level.isChallenged &&
  (await ask(
    'challenge the winner',
    `${brief}\n\nSuppose that this plan was followed and failed. Give the likeliest causes.\n\n${winner.plan}`,
  ))
const plan = await ask(
  'write the plan',
  `${brief}\n\n${winner ? `Plan ${winner.letter} won the vote. Keep its order, and take` : 'No plan was chosen. Start from the soundest, and take'} ` +
    'from the others only what makes it better. Write one plan that stands alone, and end with its open questions.\n\n' +
    `${shown(drafts)}\n\n# The judges would keep\n${ballots.flatMap(ballot => ballot.ideas).join('\n')}${faults ? `\n\n# Guard against\n${faults}` : ''}`,
  { isLast: true },
)
return {
  plan: plan ?? winner?.plan ?? shown(drafts),
  winner: winner?.lens ?? null,
  ranking: ranking.map(({ lens, votes }) => ({ lens, votes })),
  assumptions: scope?.assumptions ?? [],
  gaps,
}
