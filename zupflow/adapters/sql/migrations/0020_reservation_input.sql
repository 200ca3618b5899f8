-- The estimated input of the reserved turn, which is charged if its node never settles the turn.
ALTER TABLE reservations ADD COLUMN input_tokens BIGINT NOT NULL DEFAULT 0;
