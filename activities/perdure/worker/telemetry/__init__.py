"""What a worker tells its operators: traces, metrics and its health."""
