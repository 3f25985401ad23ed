// The only door between the script and Python. The script holds no reference to it.
//
//   start   {args?, counters}                 runs the body
//   settle  {id, value? | error, counters}    answers one request
//   take                                      the oldest requests not yet taken, or null if memory ran out

const waiting = new Map()
const outbox = []
let nextId = 1

// Serialised at once, and without a prototype, so that a script's `Object.prototype.toJSON` changes nothing.
function send(request) {
  outbox.push(stringify({ __proto__: null, ...request }))
}

function ask(request) {
  const { promise, resolve, reject } = Promise.withResolvers()
  request.id = nextId++
  send(request)
  waiting.set(request.id, { resolve, reject, site: new Error() })
  return promise
}

async function runBody(body) {
  try {
    const value = await body(noteThrown, spread => (typeof spread === 'string' ? Object(spread) : spread))()
    send({ type: 'returned', value: resultText(value) })
  } catch (error) {
    if (!noteIfOutOfMemory(error)) send({ type: 'threw', error: describeError(error), recorded: recordedByHost.has(error) })
  }
}

function resultText(value) {
  try {
    if (typeof value === 'function') throw new TypeError('it is a function')
    return stringify(value)
  } catch (error) {
    if (noteIfOutOfMemory(error)) throw error
    throw coded(new TypeError(`The result cannot be written as JSON: ${error?.message}. Return plain data.`), 'invalid_result')
  }
}

return (action, messageJson, body) => {
  if (action === 'take') {
    // Joined, because concatenation can give a rope, which the binding cannot convert.
    return outOfMemory ? 'null' : ['[', outbox.splice(0, config.takenAtOnce).join(), ']'].join('')
  }
  const message = parse(messageJson)
  counters = message.counters
  if (action === 'start') {
    globalThis.args = message.args
    runBody(body)
    return
  }
  const waiter = waiting.get(message.id)
  waiting.delete(message.id)
  if (message.error) waiter?.reject(errorFromHost(message.error, waiter.site))
  else waiter?.resolve(message.value)
}
