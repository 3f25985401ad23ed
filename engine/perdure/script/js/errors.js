// Where an error came from, and how errors cross to the host and back.

const FRAME = /^\s*at (?:(.*) \()?<input>:(\d+):(\d+)\)?$/
const MAX_MESSAGE = 8000
const nativeStack = Object.getOwnPropertyDescriptor(Error.prototype, 'stack')
const origins = new WeakMap()
const recordedByHost = new WeakSet()
let lastPrimitive = { value: {} }
let threwNull = false
let outOfMemory = false

function scriptFrames(error) {
  const trace = error instanceof Error ? nativeStack.get.call(error) : ''
  return String(trace)
    .split('\n')
    .map(line => FRAME.exec(line))
    .filter(found => found && found[2] > 1 && found[2] <= config.lastLine)
    .map(([, name, line, column]) => ({ name, line: line - 1, column: +column }))
}

// Scripts log `error.stack` and expect the message at its head.
Object.defineProperty(Error.prototype, 'stack', {
  ...nativeStack,
  get() {
    const lines = scriptFrames(this).map(frame => `    at ${frame.name ?? '<anonymous>'} (${config.path}:${frame.line})`)
    return [`${this.name}: ${this.message}`, ...lines].join('\n')
  },
})

function noteThrown(value) {
  if (!isObject(value)) lastPrimitive = { value, origin: { site: new Error() } }
  else if (!(value instanceof Error)) origins.set(value, { site: new Error() })
  threwNull ||= value === null
  return value
}

// With no room left even for an error, QuickJS throws null.
function noteIfOutOfMemory(error) {
  if (error === null ? !threwNull : error instanceof InternalError && error.message.startsWith('out of memory')) {
    outOfMemory = true
  }
  return outOfMemory
}

function describeError(error) {
  const known = isObject(error) ? origins.get(error) : Object.is(lastPrimitive.value, error) && lastPrimitive.origin
  const origin = known || { site: error }
  const described = { name: 'Error', message: display(error), location: origin.location }
  try {
    described.frame = scriptFrames(origin.site)[0]
    if (typeof error?.message === 'string') described.message = display(error.message)
    if (typeof error?.name === 'string') described.name = display(error.name)
    if (typeof error?.code === 'string') described.code = display(error.code)
  } catch {
    // A getter threw: what was read so far must do.
  }
  described.message = described.message.slice(0, MAX_MESSAGE).toWellFormed()
  return described
}

const ERROR_CLASSES = new Map([EvalError, RangeError, ReferenceError, SyntaxError, TypeError].map(c => [c.name, c]))

function errorFromHost({ name, message, code, type, location, recorded }, site) {
  const error = new (ERROR_CLASSES.get(name) ?? Error)(message)
  if (error.name !== name) define(error, { name })
  if (code) error.code = code
  if (type) error.type = type
  origins.set(error, { site, location })
  if (recorded) recordedByHost.add(error)
  return error
}

function coded(error, code) {
  error.code = code
  return error
}
