// The files of this folder are joined into one function, in the order that vm.py gives.
// A script may reassign any global, so the prelude keeps its own references.

const { Array, BigInt, Error, EvalError, InternalError, Map, Math, Number, Object, Promise } = globalThis
const { RangeError, Reflect, Set, String, TypeError, WeakMap, WeakSet } = globalThis
const { parse, stringify } = JSON
const config = parse(configJson)

function define(target, members) {
  for (const [name, value] of Object.entries(members)) {
    Object.defineProperty(target, name, { value, writable: true, configurable: true })
  }
}

function isObject(value) {
  return (typeof value === 'object' && value !== null) || typeof value === 'function'
}

// Never throws, whatever the value does when it is looked at.
function display(value) {
  try {
    const plain = isObject(value) && !(value instanceof Error)
    return ((plain && stringify(value)) || String(value)).toWellFormed()
  } catch {
    return '[a value that cannot be shown]'
  }
}
