// The members of `perdure` that follow an upstream branch, and build other branches for review.

const CHECK_OPTIONS = ['check', 'setup', 'junit', 'timeoutMs']

const deliveryMembers = {
  trusted: config.trusted,

  async sync(options) {
    return await request('sync', {}, options, ['onto', ...CHECK_OPTIONS])
  },

  async pick(options) {
    return await request('pick', {}, options, ['onto', 'commits', 'with', 'message', 'branch', 'part', 'replace', 'baseline', ...CHECK_OPTIONS])
  },

  async commit(tree, options) {
    return await request('commit', {}, options, ['message', 'amend'], tree ?? {})
  },

  async commits(options) {
    if (typeof options?.upstream !== 'string') throw invalid('perdure.commits() needs an upstream, such as origin/main.')
    return await ask({ type: 'commits', upstream: options.upstream.toWellFormed() })
  },

  async about(value) {
    return await ask({ type: 'about', value: stringify(value) })
  },

  async discard(tree) {
    await ask({ type: 'discard', tree: treeIdOf(tree ?? {}) })
  },

  continueWith(args) {
    if (config.isChild) throw coded(new Error('A child cannot call perdure.continueWith().'), 'nested_workflow')
    if (waiting.size > openTimers.size) {
      throw coded(new Error('perdure.continueWith() cannot be called while calls are open. Await them first.'), 'calls_open')
    }
    send({ type: 'continue', args: stringify(args) })
    return new Promise(() => {})
  },
}

if (config.flags?.includes('delivery')) Object.assign(perdure, deliveryMembers)
