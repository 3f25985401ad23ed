-- Which Temporal has the run, as JSON. It is null for runs that began before this column existed.
ALTER TABLE runs ADD COLUMN location TEXT;
