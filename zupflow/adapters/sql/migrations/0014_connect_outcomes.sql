-- Lets a repeated request get the first one's outcome. `browser_digest` is the hash of the browser
-- that closed the link. The other two columns describe the consent in `consent_digest`.
ALTER TABLE connect_links ADD COLUMN browser_digest TEXT;
ALTER TABLE connect_links ADD COLUMN consent_taken_at DOUBLE PRECISION;
ALTER TABLE connect_links ADD COLUMN consent_error TEXT;
