# Temporal's dynamic configuration: the same as the local server's, in engine/perdure/local/server.py.
history.transferProcessorMaxPollRPS:
  - value: 1000
history.queueReaderStuckCriticalAttempts:
  - value: 1000000
history.timerProcessorMaxTimeShift:
  - value: 20ms
history.transferProcessorEnsureCloseBeforeDelete:
  - value: false
system.enableActivityEagerExecution:
  - value: true
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1
