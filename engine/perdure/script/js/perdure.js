// `perdure`: commands, trees, merges and questions, which only this runtime has.

let treesMade = 0

function treeIdOf(handle) {
  if (handle == null) return undefined
  if (typeof handle.worktree !== 'string') throw coded(new TypeError('A worktree must come from perdure.worktree().'), 'invalid_option')
  return handle.worktree
}

// A run that began before an option existed goes on ignoring it.
const since = (flag, ...names) => (config.flags?.includes(flag) ? names : [])

const labelOf = options => (options?.label == null ? null : shortened(options.label, MAX_TITLE))

function request(type, details, options, names, tree) {
  const described = { label: labelOf(options), phase: phaseOf(options), tree: treeIdOf(tree) }
  if (hasUnits && options?.reuse === false && ['exec', 'ask', 'activity'].includes(type)) described.live = true
  return ask({ type, ...described, details: detailsOf(details, options, names) })
}

globalThis.perdure = {
  branch: config.branch,

  worktree(options) {
    const id = `${config.frame}.${++treesMade}`
    const key = options?.key == null ? null : String(options.key).toWellFormed()
    send({ type: 'worktree', tree: id, key, details: detailsOf({}, options, ['setup', ...since('units', 'scratch', 'attempt'), ...since('delivery', 'from')]) })
    return { worktree: id, key }
  },

  async exec(command, options) {
    const names = ['timeoutMs', 'repeatable', ...since('units', 'junit'), ...since('delivery', 'trusted')]
    return await request('exec', { command }, options, names, options?.worktree)
  },

  async merge(tree, options) {
    return await request('merge', {}, options, ['check', 'message', 'timeoutMs', ...since('units', 'junit')], tree ?? {})
  },

  async merged() {
    return await ask({ type: 'merged' })
  },

  async ask(question, options) {
    const detail = options?.detail == null ? undefined : display(options.detail)
    return await request('ask', { question: display(question ?? ''), detail, default: options?.default }, options, ['schema', 'timeoutMs'])
  },

  usage() {
    return { costUsd: counters.costUsd, elapsedMs: counters.elapsedMs }
  },

  checkpoint(value) {
    send({ type: 'checkpoint', value: stringify(value) ?? 'null' })
  },
}
