-- Fills the columns and the table of migration 0021 from the JSON of stored rows.
-- PostgreSQL's JSON operators reject an escaped NUL anywhere in a document, so it is replaced.
UPDATE installations SET status = REPLACE(body, '\u0000', '\u0020')::json ->> 'status';
UPDATE runs SET error_code = REPLACE(body, '\u0000', '\u0020')::json #>> '{run,error,code}'
WHERE status = 'failed';
UPDATE inbox SET signal_kind = REPLACE(body, '\u0000', '\u0020')::json ->> 'kind'
WHERE connection_id = '';
UPDATE messages SET has_buttons = 1
WHERE REPLACE(body, '\u0000', '\u0020')::json ->> 'buttons' <> '[]';
UPDATE audit SET has_details = 1
WHERE REPLACE(body, '\u0000', '\u0020')::json ->> 'details' <> '{}';

-- An ID is a prefix and 26 hex digits, as a value or as an object key. A result that is a JSON
-- string holds only an ID, and so has nothing to erase.
INSERT INTO idempotency_subjects
SELECT DISTINCT organization_id, environment, workspace_id, key, action, captures[1], expires_at
FROM idempotency, regexp_matches(result, '"([a-z]+_[0-9a-f]{26})"', 'g') AS matches (captures)
WHERE SUBSTR(result, 1, 1) IN ('{', '[') AND captures[1] <> workspace_id;
