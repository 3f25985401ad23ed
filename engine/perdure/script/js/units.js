// The members of `perdure` that migrations need: units, diffs and the history of the branch.

const MAX_NOTE = 2000
const invalid = message => coded(new TypeError(message), 'invalid_option')

const unitMembers = {
  stub: config.stub,
  unattended: config.unattended,
  lastCheckpoint: config.lastCheckpoint,
  glob: globMatcher,

  async diff(tree, options) {
    return await request('diff', {}, options, [], tree ?? {})
  },

  async merged(options) {
    return await ask({ type: 'merged', details: Boolean(options?.details) })
  },

  async drop(keys) {
    if (!Array.isArray(keys)) throw invalid('perdure.drop() needs an array of keys.')
    return await ask({ type: 'drop', keys: Array.from(keys, key => String(key).toWellFormed()) })
  },

  unit(key, options) {
    if (key == null || !config.unitStates.includes(options?.state)) {
      throw invalid(`perdure.unit() needs a key and a state, which is one of: ${config.unitStates.join(', ')}.`)
    }
    const [note, commit] = [options.note, options.commit].map(text => (text == null ? null : shortened(text, MAX_NOTE)))
    send({ type: 'unit', key: String(key).toWellFormed(), state: options.state, note, commit })
  },

  usage() {
    return { costUsd: counters.costUsd, elapsedMs: counters.elapsedMs, maxCostUsd: counters.maxCostUsd }
  },

  refuse(message) {
    const error = coded(new Error(display(message)), 'invalid_args')
    origins.set(error, { site: null })
    throw error
  },
}

if (hasUnits) Object.assign(perdure, unitMembers)
