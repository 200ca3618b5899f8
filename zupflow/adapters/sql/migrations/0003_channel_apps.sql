-- Teams linked at a chat provider, and the apps made in them. Their tokens are in `secrets`.

CREATE TABLE channel_teams (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    provider TEXT NOT NULL, external_id TEXT NOT NULL
);
CREATE UNIQUE INDEX channel_teams_linked ON channel_teams (workspace_id, provider, external_id);

CREATE TABLE channel_apps (
    organization_id TEXT NOT NULL, environment TEXT NOT NULL, workspace_id TEXT NOT NULL,
    id TEXT PRIMARY KEY, search TEXT NOT NULL, body TEXT NOT NULL,
    team_id TEXT NOT NULL, agent_id TEXT NOT NULL, connection_id TEXT
);
CREATE UNIQUE INDEX channel_apps_of_team ON channel_apps (workspace_id, team_id, agent_id);
