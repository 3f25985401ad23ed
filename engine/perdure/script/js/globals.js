// What a script sees: agent(), parallel(), pipeline() and the rest. Each sends requests through host.js.

const MAX_LOG_LINE = 8000
const MAX_TITLE = 200
const PLAIN_OPTIONS = ['model', 'effort', 'provider', 'reasoningLevel', 'agentType', 'isolation', 'disallowedTools', 'stallMs']
if (config.flags?.includes('agent_timeouts')) PLAIN_OPTIONS.push('timeoutMs')
const hasUnits = config.flags?.includes('units')
let currentPhase = config.phase
let counters = {}

const shortened = (value, length) => display(value).slice(0, length).toWellFormed()
const phaseOf = options => (options?.phase == null ? currentPhase : shortened(options.phase, MAX_TITLE))

function detailsOf(details, options, names) {
  const named = { __proto__: null }
  for (const name of names) if (options?.[name] != null) named[name] = options[name]
  return stringify({ __proto__: null, ...named, ...details })
}

const sortingKeys = (_, value) =>
  isObject(value) && !Array.isArray(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

// BB refuses two spellings of one option that disagree.
function conflictIn({ label, title, schema, outputSchema }) {
  if (label != null && title != null && label !== title) return 'label and title'
  if (schema && outputSchema && stringify(schema, sortingKeys) !== stringify(outputSchema, sortingKeys)) return 'schema and outputSchema'
}

function agentRequest(prompt, options) {
  const label = options.label ?? options.title
  const schema = options.schema ?? options.outputSchema
  const request = {
    type: 'agent',
    prompt: String(prompt ?? '').toWellFormed(),
    label: label == null ? null : shortened(label, MAX_TITLE),
    phase: phaseOf(options),
    tree: treeIdOf(options.worktree),
    options: detailsOf({}, options, PLAIN_OPTIONS),
  }
  if (hasUnits && options.thread != null) request.thread = String(options.thread).toWellFormed()
  try {
    if (schema) request.schema = stringify(schema) ?? '"a function"'
    request.conflict = conflictIn(options)
  } catch (error) {
    throw coded(new Error(`The schema is not JSON: ${error.message}`), 'invalid_schema')
  }
  return request
}

// Not async: 100,000 calls may wait at once, and each suspended function holds more than a kilobyte.
function agent(prompt, options) {
  try {
    const answer = ask(agentRequest(prompt, isObject(options) ? options : {}))
    counters.agentCalls++
    counters.queuedAgents++
    return answer
  } catch (error) {
    return Promise.reject(error)
  }
}

async function workflow(reference, args) {
  return await ask({ type: 'workflow', reference: stringify(reference), args: stringify(args), phase: currentPhase })
}

function checkedItems(caller, items) {
  if (!Array.isArray(items)) throw new TypeError(`${caller}() needs an array as its first argument.`)
  if (items.length > config.maxItems) {
    const message = `${caller}() was given ${items.length} items, and the limit is ${config.maxItems}. Raise it with --max-agents.`
    throw coded(new RangeError(message), 'item_limit')
  }
  return Array.from(items)
}

// Each item takes one suspended function and nothing else, which is half the memory of Promise.all.
function flowAll(where, items, stages, startOf) {
  const { promise, resolve } = Promise.withResolvers()
  const results = items.map(() => null)
  let open = items.length
  async function flow(item, index) {
    try {
      await undefined // the caller goes on before any item starts, as on Claude Code
      let value = await startOf(item)
      for (let stage = 0; stage < stages.length && value !== null; stage++) {
        value = await (0, stages[stage])(value, item, index)
      }
      results[index] = value
    } catch (error) {
      if (noteIfOutOfMemory(error)) return
      send({ type: 'dropped', where: `${where}[${index}]`, error: describeError(error), recorded: recordedByHost.has(error) })
    }
    if (--open === 0) resolve(results)
  }
  items.forEach(flow)
  return open === 0 ? results : promise
}

async function parallel(given) {
  const thunks = checkedItems('parallel', given)
  if (thunks.some(thunk => typeof thunk !== 'function')) {
    throw new TypeError('parallel() needs functions, not promises or values. Write () => agent(...).')
  }
  return await flowAll('parallel', thunks, [], thunk => thunk())
}

async function pipeline(given, ...stages) {
  const items = checkedItems('pipeline', given)
  if (items.length && stages.some(stage => typeof stage !== 'function')) {
    throw new TypeError('pipeline() needs a function for each stage: pipeline(items, stage1, stage2).')
  }
  return await flowAll('pipeline', items, stages, item => item)
}

function phase(title) {
  currentPhase = shortened(title, MAX_TITLE)
  send({ type: 'phase', title: currentPhase })
}

const logAt = level => (...values) => {
  send({ type: 'log', level, message: shortened(values.map(display).join(' '), MAX_LOG_LINE) })
}

const console = { warn: logAt('warning'), error: logAt('error') }
for (const name of ['log', 'info', 'debug', 'trace', 'dir', 'table', 'group', 'count']) console[name] = logAt('info')
for (const name of ['groupEnd', 'time', 'timeEnd', 'timeLog']) console[name] = () => {}
console.assert = (holds, ...values) => holds || console.error('Assertion failed', ...values)

function budget() {
  const { agentCalls, activeAgents, queuedAgents, totalTokens } = counters
  const { maxAgentCalls, maxConcurrentAgents } = config
  return { agentCalls, activeAgents, queuedAgents, maxAgentCalls, maxConcurrentAgents, totalTokens }
}
budget.total = config.budget
budget.spent = () => counters.spent
budget.remaining = () => (config.budget === null ? Infinity : Math.max(0, config.budget - counters.spent - counters.lost))

const openTimers = new Set()

function setTimeout(callback, delay, ...given) {
  const id = nextId++
  const resolve = async () => {
    openTimers.delete(id)
    try {
      await callback(...given)
    } catch (error) {
      if (!noteIfOutOfMemory(error)) console.error("A timer's callback threw", error)
    }
  }
  openTimers.add(id)
  waiting.set(id, { resolve })
  send({ type: 'timer', id, ms: Math.ceil(Math.min(Math.max(Number(delay) || 0, 0), config.maxTimerMs)) })
  return id
}

function clearTimeout(id) {
  if (!openTimers.delete(id)) return
  waiting.delete(id)
  send({ type: 'clear', id })
}

Object.assign(globalThis, {
  agent, budget, clearTimeout, console, log: logAt('info'), parallel, phase, pipeline, setTimeout, workflow,
})
