-- `invite_at` is set while the recipient's invitation has failed, to the time of the next one.
ALTER TABLE held_replies ADD COLUMN invite_at DOUBLE PRECISION;
CREATE INDEX held_replies_to_invite ON held_replies (invite_at) WHERE invite_at IS NOT NULL;
