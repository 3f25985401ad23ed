-- A run's labels, and what an ended run has spent by model, both as JSON. With them, totals need no summary.
ALTER TABLE runs ADD COLUMN labels TEXT;
ALTER TABLE runs ADD COLUMN spent TEXT;

-- The namespace and task queue that the home shares with others. It is null if the home serves only its owner.
ALTER TABLE homes ADD COLUMN pool TEXT;
