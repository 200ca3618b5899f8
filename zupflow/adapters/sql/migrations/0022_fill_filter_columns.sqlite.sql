-- Fills the columns and the table of migration 0021 from the JSON of stored rows.
UPDATE installations SET status = json_extract(body, '$.status');
UPDATE runs SET error_code = json_extract(body, '$.run.error.code') WHERE status = 'failed';
UPDATE inbox SET signal_kind = json_extract(body, '$.kind') WHERE connection_id = '';
UPDATE messages SET has_buttons = 1 WHERE json_array_length(body, '$.buttons') > 0;
UPDATE audit SET has_details = 1 WHERE json_extract(body, '$.details') <> '{}';

-- An ID is a prefix and 26 hex digits, as a value or as an object key. A result that is a JSON
-- string holds only an ID, and so has nothing to erase.
WITH nodes AS (
    SELECT organization_id, environment, workspace_id, idempotency.key, action, expires_at,
        node.key AS node_key, node.atom AS node_value
    FROM idempotency, json_tree(NULLIF(result, '')) AS node
    WHERE SUBSTR(result, 1, 1) IN ('{', '[')
), strings AS (
    SELECT *, node_key AS string FROM nodes UNION ALL SELECT *, node_value FROM nodes
)
INSERT INTO idempotency_subjects
SELECT DISTINCT organization_id, environment, workspace_id, key, action, string, expires_at
FROM strings
WHERE SUBSTR(string, -27, 1) = '_' AND SUBSTR(string, -26) NOT GLOB '*[^0-9a-f]*'
    AND string GLOB '[a-z]*' AND string NOT GLOB '*[^0-9a-z_]*' AND string <> workspace_id;
