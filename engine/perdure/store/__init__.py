"""The store: transcripts, events, the ledger and large payloads, in SQL. Each module holds the queries of one table."""
