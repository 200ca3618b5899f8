CREATE INDEX inbox_of_contact ON inbox (contact_id);
CREATE INDEX feedback_by_rating
    ON feedback (rating, organization_id, environment, workspace_id, run_id);

-- Erasure finds the copies of a run, a chat or a user by these origin columns.
CREATE INDEX dataset_cases_of_user ON dataset_cases (workspace_id, user_id)
    WHERE user_id IS NOT NULL;
CREATE INDEX dataset_cases_of_root ON dataset_cases (root_run_id) WHERE root_run_id IS NOT NULL;
CREATE INDEX dataset_cases_of_session ON dataset_cases (workspace_id, session_id, position)
    WHERE session_id IS NOT NULL;
CREATE INDEX dataset_cases_of_conversation ON dataset_cases (conversation_id)
    WHERE conversation_id IS NOT NULL;
CREATE INDEX dataset_cases_of_contact ON dataset_cases (contact_id) WHERE contact_id IS NOT NULL;
CREATE INDEX recordings_of_root ON recordings (root_run_id) WHERE root_run_id IS NOT NULL;
CREATE INDEX recordings_of_session ON recordings (workspace_id, session_id, position)
    WHERE session_id IS NOT NULL;
CREATE INDEX recordings_of_conversation ON recordings (conversation_id)
    WHERE conversation_id IS NOT NULL;
CREATE INDEX recordings_of_contact ON recordings (contact_id) WHERE contact_id IS NOT NULL;
