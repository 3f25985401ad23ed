// `perdure.activity`, which calls an activity on one of the user's own Temporal workers.

async function activity(name, input, options) {
  const inputJson = stringify(input)
  if (inputJson === undefined && input !== undefined) throw invalid('The input of perdure.activity() must be plain data.')
  return await request('activity', { name, inputJson }, options, ['taskQueue', 'timeoutMs', 'heartbeatMs', 'attempts', 'sample'])
}

if (config.flags?.includes('activities')) perdure.activity = activity
