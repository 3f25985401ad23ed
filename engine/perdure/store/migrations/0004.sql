-- When the request in flight was sent, and the most that its input can cost. They bound its cost if its reply is lost.
ALTER TABLE calls ADD COLUMN held_since DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN held_input_cost BIGINT NOT NULL DEFAULT 0;
