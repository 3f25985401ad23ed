// Removes what would not replay, and what would let a loop outlive its time limit.

for (const name of [
  'Atomics', 'DOMException', 'FinalizationRegistry', 'InternalError', 'SharedArrayBuffer', 'WeakRef',
  'atob', 'btoa', 'performance', 'queueMicrotask',
]) {
  delete globalThis[name]
}

function unrepeatable(what) {
  throw coded(new Error(`${what} is not available, because a run must replay. Pass the value in args.`), 'unrepeatable')
}

define(Math, { random: () => unrepeatable('Math.random()') })

function refuseCode() {
  throw new EvalError('A script cannot run code from text.')
}

for (const example of [function () {}, async function () {}, function* () {}, async function* () {}]) {
  const prototype = Object.getPrototypeOf(example)
  const refusing = function () { refuseCode() }
  Object.defineProperty(refusing, 'name', { value: prototype.constructor.name })
  refusing.prototype = prototype
  define(prototype, { constructor: refusing })
}
define(globalThis, { eval: refuseCode, Function: refuseCode.constructor })

// A Promise turns an interrupt in its executor into a rejection. No `finally` runs for an interrupt, which
// gives it away; spinning then draws the next one, outside the executor.
function interruptibly(callback, use) {
  let inside = false
  const promise = use((...given) => {
    inside = true
    try {
      return callback(...given)
    } finally {
      inside = false
    }
  })
  while (inside);
  return promise
}

function GuardedPromise(executor) {
  if (!new.target) throw new TypeError("Promise must be called with 'new'")
  if (typeof executor !== 'function') throw new TypeError('Promise needs a function')
  const target = new.target === GuardedPromise ? Promise : new.target
  return interruptibly(
    (resolve, reject) => executor(resolve, reason => reject(noteThrown(reason))),
    guarded => Reflect.construct(Promise, [guarded], target),
  )
}
GuardedPromise.prototype = Promise.prototype
Object.setPrototypeOf(GuardedPromise, Promise)
Object.defineProperty(GuardedPromise, 'name', { value: 'Promise' })
for (const name of ['all', 'allSettled', 'any', 'race', 'resolve', 'withResolvers']) {
  define(GuardedPromise, {
    [name](value) { return Promise[name].call(this === GuardedPromise ? Promise : this, value) },
  })
}
define(GuardedPromise, {
  reject: reason => Promise.reject(noteThrown(reason)),
  try: (callback, ...given) => interruptibly(callback, guarded => Promise.try(guarded, ...given)),
})
define(globalThis, { Promise: GuardedPromise })
