-- A provisioned Slack app belongs to the customer's team, which can read its signing secret and
-- so forge an approver's button press. A stored `true` may be the default and not a decision, so
-- the organization must opt in. The `app` prefix finds connections whose app record was deleted.
UPDATE connections
SET body = REPLACE(body, '"approvers_decide_shared":true', '"approvers_decide_shared":false')
WHERE id IN (SELECT connection_id FROM channel_apps) OR SUBSTR(public_hash, 1, 3) = 'app';
