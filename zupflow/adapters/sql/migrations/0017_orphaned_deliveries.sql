-- A webhook delivery about a flow session holds its contact's answers, and erasure finds it only
-- through that session. So none may outlive its session.
DELETE FROM webhook_deliveries
WHERE SUBSTR(subject_id, 1, 3) = 'fs_' AND NOT EXISTS (
    SELECT 1 FROM flow_sessions
    WHERE flow_sessions.workspace_id = webhook_deliveries.workspace_id
        AND flow_sessions.id = webhook_deliveries.subject_id
);
