// Generated from /openapi.json by `make generate`. Do not edit.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /**
         * Address
         * @description The chat and thread of a conversation, to which its replies are posted.
         */
        Address: {
            chat_id: string;
            /** @default  */
            thread_id: string;
        };
        /** Agent */
        Agent: {
            /** @default 86400 */
            approval_seconds: number;
            /** @default null */
            context_template: string | null;
            created_at: string;
            /** @default  */
            description: string;
            /** @default null */
            draft_version: number | null;
            /** @default 15 */
            fallback_after_seconds: number;
            /** @default [] */
            fallback_model_ids: string[];
            /** @default 200000 */
            history_characters: number;
            id: string;
            instructions: string;
            /** @default [] */
            knowledge_base_ids: string[];
            /** @default 900 */
            max_seconds: number;
            /** @default 25 */
            max_turns: number;
            /** @default false */
            memory: boolean;
            model_id: string;
            name: string;
            /** @default false */
            operator_handoff: boolean;
            /** @default null */
            operator_queue: string | null;
            /** @default 2 */
            output_retries: number;
            /** @default null */
            output_schema: Record<string, unknown> | null;
            /** @default 50000 */
            result_characters: number;
            /** @default null */
            rollout: components["schemas"]["Rollout"] | null;
            /** @default [] */
            sub_agents: components["schemas"]["SubAgent"][];
            /** @default null */
            transcription_model_id: string | null;
            updated_at: string;
            version: number;
            workspace_id: string | null;
        };
        /** AgentChange */
        AgentChange: {
            approval_seconds?: number;
            context_template?: string | null;
            description?: string;
            fallback_after_seconds?: number;
            fallback_model_ids?: string[];
            history_characters?: number;
            instructions?: string;
            knowledge_base_ids?: string[];
            max_seconds?: number;
            max_turns?: number;
            memory?: boolean;
            model_id?: string;
            name?: string;
            operator_handoff?: boolean;
            operator_queue?: string | null;
            output_retries?: number;
            output_schema?: Record<string, unknown> | null;
            result_characters?: number;
            sub_agents?: components["schemas"]["SubAgent"][];
            transcription_model_id?: string | null;
        };
        /**
         * AgentDraft
         * @description A version that only a rollout, or a request that names its `version`, runs.
         */
        AgentDraft: {
            /** @default 86400 */
            approval_seconds: number;
            base_version: number;
            /** @default null */
            context_template: string | null;
            created_at: string;
            /** @default  */
            description: string;
            /** @default null */
            draft_version: number | null;
            /** @default 15 */
            fallback_after_seconds: number;
            /** @default [] */
            fallback_model_ids: string[];
            /** @default 200000 */
            history_characters: number;
            id: string;
            instructions: string;
            /** @default [] */
            knowledge_base_ids: string[];
            /** @default 900 */
            max_seconds: number;
            /** @default 25 */
            max_turns: number;
            /** @default false */
            memory: boolean;
            model_id: string;
            name: string;
            /** @default false */
            operator_handoff: boolean;
            /** @default null */
            operator_queue: string | null;
            /** @default 2 */
            output_retries: number;
            /** @default null */
            output_schema: Record<string, unknown> | null;
            /** @default 50000 */
            result_characters: number;
            /** @default null */
            rollout: components["schemas"]["Rollout"] | null;
            /** @default [] */
            sub_agents: components["schemas"]["SubAgent"][];
            /** @default null */
            transcription_model_id: string | null;
            updated_at: string;
            version: number;
            workspace_id: string | null;
        };
        /** AgUiContextItem */
        AgUiContextItem: {
            description: string;
            value: string;
        };
        /** AgUiFunction */
        AgUiFunction: {
            arguments: string;
            name: string;
        };
        /** AgUiMessage */
        AgUiMessage: {
            /** @default null */
            activityType?: string | null;
            /** @default null */
            content?: string | components["schemas"]["AgUiPart"][] | Record<string, unknown> | null;
            /** @default null */
            error?: string | null;
            id: string;
            /** @default null */
            metadata?: unknown;
            /** @default null */
            name?: string | null;
            role: string;
            /** @default null */
            toolCallId?: string | null;
            /** @default null */
            toolCalls?: components["schemas"]["AgUiToolCall"][] | null;
        };
        /** AgUiPart */
        AgUiPart: {
            /** @default null */
            metadata?: unknown;
            /** @default null */
            source?: components["schemas"]["AgUiSource"] | null;
            /** @default null */
            text?: string | null;
            type: string;
        };
        /**
         * AgUiQuery
         * @description The run's identity. It is not in the body, which a backend may relay from a browser.
         */
        AgUiQuery: {
            /**
             * @description The run's `context`, as a JSON object.
             * @default
             */
            context: string;
            /** @default null */
            user: string | null;
        };
        /** AgUiResumeEntry */
        AgUiResumeEntry: {
            interruptId: string;
            /** @default null */
            payload?: unknown;
            /** @enum {unknown} */
            status: "cancelled" | "resolved";
        };
        /**
         * AgUiRunInput
         * @description AG-UI's run input. Of `messages`, only a new user message and tool results are used.
         */
        AgUiRunInput: {
            /** @default null */
            context?: components["schemas"]["AgUiContextItem"][] | null;
            /** @default [] */
            messages?: components["schemas"]["AgUiMessage"][];
            /** @default null */
            resume?: components["schemas"]["AgUiResumeEntry"][] | null;
            runId: string;
            threadId: string;
            /** @default null */
            tools?: components["schemas"]["AgUiTool"][] | null;
        };
        /** AgUiSource */
        AgUiSource: {
            /** @default null */
            mimeType?: string | null;
            /** @enum {unknown} */
            type: "data" | "file" | "url";
            value: string;
        };
        /** AgUiTool */
        AgUiTool: {
            /** @default null */
            description?: string | null;
            name: string;
            /** @default null */
            parameters?: Record<string, unknown> | null;
        };
        /** AgUiToolCall */
        AgUiToolCall: {
            function: components["schemas"]["AgUiFunction"];
            id: string;
            /** @default null */
            metadata?: unknown;
            type: string;
        };
        /** AnalyticsQuery */
        AnalyticsQuery: {
            /** @default null */
            version: number | null;
        };
        /** AnswerFilter */
        AnswerFilter: {
            /** @default null */
            version: number | null;
        };
        /** AnswerQuery */
        AnswerQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            version: number | null;
        };
        /** ApiKey */
        ApiKey: {
            created_at: string;
            /** @enum {unknown} */
            environment: "production" | "sandbox";
            /** @default null */
            expires_at: string | null;
            hint: string;
            id: string;
            name: string;
            organization_id: string;
            /** @default null */
            revoked_at: string | null;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
            workspace_id: string | null;
        };
        /** App */
        App: {
            /** @default false */
            allow_path_slashes: boolean;
            /** @enum {unknown} */
            auth: "mcp_oauth" | "none" | "oauth2" | "token";
            /** @default null */
            base_url: string | null;
            /** @default {} */
            bound_arguments: {
                [key: string]: string | null;
            };
            created_at: string;
            id: string;
            /** @default [] */
            include_operations: string[];
            /** @default null */
            installation_id: string | null;
            key: string;
            max_concurrency: number;
            mcp_url: string | null;
            name: string;
            /** @default null */
            openapi_hash: string | null;
            /** @default null */
            openapi_url: string | null;
            shared: boolean;
            timeout_seconds: number;
            /** @default null */
            token_header: string | null;
            /** @default null */
            token_help: string | null;
            /** @default null */
            token_scheme: ("basic" | "bearer") | null;
        };
        /** AppChange */
        AppChange: {
            allow_path_slashes?: boolean;
            base_url?: string;
            bound_arguments?: {
                [key: string]: string | null;
            };
            include_operations?: string[];
            max_concurrency?: number;
            mcp_url?: string;
            name?: string;
            openapi?: string | Record<string, unknown> | null;
            openapi_url?: string | null;
            timeout_seconds?: number;
            token?: string;
            token_header?: string | null;
            token_help?: string | null;
            token_scheme?: ("basic" | "bearer") | null;
        };
        /**
         * AppDocument
         * @description The OpenAPI document that was uploaded for an app, as JSON or YAML text.
         */
        AppDocument: {
            openapi: string;
        };
        /**
         * AppOperation
         * @description One operation of an app's OpenAPI document. `name` is its tool's name.
         */
        AppOperation: {
            method: string;
            name: string;
            path: string;
            /** @default null */
            reason: string | null;
            /**
             * @default imported
             * @enum {unknown}
             */
            status: "excluded" | "imported" | "unsupported";
            /** @default  */
            summary: string;
            /** @default [] */
            tags: string[];
        };
        /** AppOperationQuery */
        AppOperationQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            status: ("excluded" | "imported" | "unsupported") | null;
        };
        /** ApprovalDecision */
        ApprovalDecision: {
            call_id: string;
            /** @enum {unknown} */
            decision: "approved" | "denied";
            /** @default null */
            reason?: string | null;
        };
        /** AssignmentChange */
        AssignmentChange: {
            assignee_id?: string | null;
            queue?: string | null;
        };
        /** Attempt */
        Attempt: {
            at: string;
            /** @default null */
            error: string | null;
            /** @default null */
            retry_after: number | null;
            seconds: number;
            /** @default null */
            status_code: number | null;
        };
        /**
         * AuditEntry
         * @description An audit record with the names of its actor and target, resolved when the log is read.
         */
        AuditEntry: {
            action: string;
            actor: string;
            /** @default null */
            actor_name: string | null;
            created_at: string;
            details: Record<string, unknown>;
            id: string;
            target: string;
            /** @default null */
            target_name: string | null;
            /** @default null */
            workspace_external_id: string | null;
            workspace_id: string | null;
        };
        /** AuditQuery */
        AuditQuery: {
            /** @default null */
            action: string | null;
            /** @default null */
            actor: string | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            scan_limit: number | null;
            /** @default null */
            target: string | null;
            /** @default null */
            workspace_id: string | null;
        };
        /**
         * AvailableModel
         * @description A model that a provider serves. Some providers report only its name.
         */
        AvailableModel: {
            /** @default null */
            context_tokens: number | null;
            /** @default null */
            max_output_tokens: number | null;
            name: string;
            /** @default null */
            retires_on: string | null;
        };
        /**
         * Bot
         * @description The bot account that a token belongs to.
         */
        Bot: {
            /** @default  */
            alias: string;
            id: string;
            name: string;
            /** @default  */
            team_id: string;
        };
        /** Broadcast */
        Broadcast: {
            connection_id: string;
            counts?: components["schemas"]["BroadcastCounts"];
            created_at: string;
            /** @default null */
            ended_at: string | null;
            /** @default null */
            error: string | null;
            file_ids: string[];
            flow_id: string | null;
            /** @enum {unknown} */
            format: "markdown" | "plain";
            id: string;
            /** @default false */
            is_test: boolean;
            media: components["schemas"]["Media"] | null;
            /** @default null */
            name: string | null;
            /** @default null */
            segment_id: string | null;
            /** @default null */
            send_at: string | null;
            /** @default null */
            started_at: string | null;
            /** @enum {unknown} */
            status: "cancelled" | "completed" | "paused" | "scheduled" | "sending";
            template: components["schemas"]["MessageTemplate"] | null;
            text: string | {
                [key: string]: string;
            } | null;
            workspace_id: string;
        };
        /** BroadcastChange */
        BroadcastChange: {
            name?: string | null;
            segment_id?: string | null;
            /** Format: date-time */
            send_at?: string;
            text?: string | {
                [key: string]: string;
            } | null;
        };
        /**
         * BroadcastCounts
         * @description The number of recipients in each status. They add up to `total`.
         */
        BroadcastCounts: {
            /** @default 0 */
            cancelled: number;
            /** @default 0 */
            failed: number;
            /** @default 0 */
            pending: number;
            /** @default 0 */
            sending: number;
            /** @default 0 */
            sent: number;
            /** @default 0 */
            skipped: number;
            /** @default 0 */
            total: number;
            /** @default 0 */
            unknown: number;
        };
        /** BroadcastPreview */
        BroadcastPreview: {
            /** @default 0 */
            recipient_count: number;
            /** @default [] */
            samples: components["schemas"]["BroadcastSample"][];
            /** @default 0 */
            skipped_count: number;
        };
        /** BroadcastQuery */
        BroadcastQuery: {
            /** @default null */
            connection_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            status: ("cancelled" | "completed" | "paused" | "scheduled" | "sending") | null;
        };
        /**
         * BroadcastRecipient
         * @description One contact of a broadcast's audience. With the status `unknown`, it may have been sent.
         */
        BroadcastRecipient: {
            contact_id: string;
            conversation_id: string | null;
            error: string | null;
            message_id: string | null;
            name: string;
            reason: ("banned" | "blocked" | "bot" | "busy" | "flow_failed" | "interrupted" | "invalid_content" | "no_private_chat" | "opted_out" | "send_failed" | "sender_not_allowed" | "window_closed" | "with_operator") | null;
            /** @enum {unknown} */
            status: "cancelled" | "failed" | "pending" | "sending" | "sent" | "skipped" | "unknown";
            updated_at: string;
        };
        /**
         * BroadcastSample
         * @description A broadcast's content for one contact, or the `error` that prevents its rendering.
         */
        BroadcastSample: {
            contact_id: string;
            /** @default null */
            error: string | null;
            language: string;
            name: string;
            /** @default null */
            text: string | null;
        };
        /**
         * Budget
         * @description What a workspace, and each of its users, may use in each calendar period, in UTC.
         */
        Budget: {
            /** @default null */
            cost?: string | null;
            /**
             * @default month
             * @enum {unknown}
             */
            period?: "day" | "month" | "week";
            thresholds?: number[];
            /** @default null */
            tokens?: number | null;
            /** @default null */
            user_cost?: string | null;
            /** @default null */
            user_tokens?: number | null;
        };
        /**
         * BudgetBalance
         * @description The limits of a workspace or a user, and the amounts used in the current period.
         */
        BudgetBalance: {
            /** @default null */
            cost: string | null;
            /** @default null */
            period: ("day" | "month" | "week") | null;
            /** @default 0 */
            reserved: number;
            /** @default 0 */
            reserved_cost: string;
            /** @default null */
            resets_on: string | null;
            /** @default 0 */
            spent: number;
            /** @default 0 */
            spent_cost: string;
            /** @default null */
            tokens: number | null;
            /** @default null */
            user: string | null;
        };
        /** BudgetStatus */
        BudgetStatus: {
            /** @default null */
            cost: string | null;
            /** @default false */
            inherited: boolean;
            /** @default null */
            period: ("day" | "month" | "week") | null;
            /** @default 0 */
            reserved: number;
            /** @default 0 */
            reserved_cost: string;
            /** @default null */
            resets_on: string | null;
            /** @default 0 */
            spent: number;
            /** @default 0 */
            spent_cost: string;
            /** @default [] */
            thresholds: number[];
            /** @default null */
            tokens: number | null;
            /** @default null */
            user: string | null;
            /** @default null */
            user_cost: string | null;
            /** @default null */
            user_tokens: number | null;
        };
        /** Button */
        Button: {
            label: string;
            /**
             * @default
             * @enum {unknown}
             */
            style?: "" | "danger" | "primary";
            /** @default  */
            url?: string;
            /** @default  */
            value?: string;
        };
        cancel_run_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        /** Case */
        Case: {
            /** @default [] */
            checks: (components["schemas"]["ToolCalledCheck"] | components["schemas"]["ToolNotCalledCheck"] | components["schemas"]["TextCheck"] | components["schemas"]["SchemaCheck"] | components["schemas"]["CostCheck"] | components["schemas"]["TurnsCheck"] | components["schemas"]["DivergencesCheck"] | components["schemas"]["RubricCheck"])[];
            /** @default null */
            context: Record<string, unknown> | null;
            created_at: string;
            dataset_id: string;
            /** @default [] */
            history: components["schemas"]["EarlierMessage"][];
            id: string;
            input: string;
            name: string;
            /** @default null */
            run_id: string | null;
            /** @default [] */
            tool_results: components["schemas"]["RecordedCall"][];
            /** @default null */
            user: string | null;
            workspace_id: string | null;
        };
        /** CaseChange */
        CaseChange: {
            checks?: (components["schemas"]["ToolCalledCheck"] | components["schemas"]["ToolNotCalledCheck"] | components["schemas"]["TextCheck"] | components["schemas"]["SchemaCheck"] | components["schemas"]["CostCheck"] | components["schemas"]["TurnsCheck"] | components["schemas"]["DivergencesCheck"] | components["schemas"]["RubricCheck"])[];
            input?: string;
            name?: string;
            tool_results?: components["schemas"]["RecordedCall"][];
        };
        /** CaseImport */
        CaseImport: {
            /** @default false */
            prune?: boolean;
            text: string;
        };
        /** CaseReport */
        CaseReport: {
            /** @default null */
            baseline: components["schemas"]["ResultCounts"] | null;
            candidate: components["schemas"]["ResultCounts"];
            case_id: string;
            /** @default false */
            model_labelled: boolean;
            name: string | null;
            /**
             * @default pending
             * @enum {unknown}
             */
            verdict: "error" | "failed" | "improved" | "passed" | "pending" | "regressed" | "unchanged";
        };
        /** ChannelApp */
        ChannelApp: {
            agent_id: string;
            client_id: string;
            /** @default null */
            connection_id: string | null;
            created_at: string;
            description: string;
            /** @default null */
            error: string | null;
            external_id: string;
            id: string;
            /** @default 0 */
            installs: number;
            name: string;
            public_hash: string;
            /** @default null */
            renew_at: string | null;
            /**
             * @default needs_consent
             * @enum {unknown}
             */
            status: "installed" | "needs_consent";
            /** @default true */
            synced: boolean;
            team_id: string;
            token_rotation: boolean;
        };
        /** ChannelAppChange */
        ChannelAppChange: {
            description?: string;
            name?: string;
            /** @enum {unknown} */
            token_rotation?: true;
        };
        /** ChannelAppRemoval */
        ChannelAppRemoval: {
            /** @default false */
            keep_at_provider: boolean;
        };
        /**
         * ChannelProviderSpec
         * @description A channel provider of this server, with the credentials that its connections need.
         */
        ChannelProviderSpec: {
            has_handshake: boolean;
            label: string;
            name: string;
            posts_replies: boolean;
            registers_webhook: boolean;
            secret_credentials: string[];
            token_credentials: string[];
            webhook_help: string;
        };
        /** ChannelTeam */
        ChannelTeam: {
            created_at: string;
            /** @default null */
            error: string | null;
            external_id: string;
            id: string;
            name: string;
            provider: string;
            renew_at: string;
            /**
             * @default active
             * @enum {unknown}
             */
            status: "active" | "revoked";
            token_expires_at: string;
        };
        /** ChannelTeamChange */
        ChannelTeamChange: {
            name?: string;
        };
        /**
         * ChatCompletionRequest
         * @description Other fields, such as `temperature`, are accepted and ignored: the agent's model decides.
         */
        ChatCompletionRequest: {
            /** @default null */
            function_call?: unknown;
            /** @default null */
            functions?: unknown[] | null;
            /** @default null */
            logprobs?: boolean | null;
            messages: components["schemas"]["zupflow.core.chat_completions.ChatMessage"][];
            /** @default null */
            metadata?: Record<string, unknown> | null;
            /** @default null */
            modalities?: string[] | null;
            model: string;
            /** @default null */
            n?: number | null;
            /** @default null */
            response_format?: Record<string, unknown> | null;
            /** @default null */
            safety_identifier?: string | null;
            /** @default null */
            stream?: boolean | null;
            /** @default null */
            stream_options?: components["schemas"]["ChatStreamOptions"] | null;
            /** @default null */
            tool_choice?: unknown;
            /** @default null */
            tools?: unknown[] | null;
            /** @default null */
            user?: string | null;
            /** @default null */
            web_search_options?: Record<string, unknown> | null;
        };
        /** ChatFile */
        ChatFile: {
            /** @default null */
            file_data?: string | null;
            /** @default null */
            file_id?: string | null;
            /** @default null */
            filename?: string | null;
        };
        /** ChatFunctionCall */
        ChatFunctionCall: {
            /** @default  */
            arguments?: unknown;
            /** @default  */
            name?: string;
        };
        /** ChatImageUrl */
        ChatImageUrl: {
            url: string;
        };
        /** ChatPart */
        ChatPart: {
            /** @default null */
            file?: components["schemas"]["ChatFile"] | null;
            /** @default null */
            image_url?: string | components["schemas"]["ChatImageUrl"] | null;
            /** @default  */
            refusal?: string;
            /** @default  */
            text?: string;
            type: string;
        };
        /**
         * ChatSettings
         * @description The connection's settings that a client needs.
         */
        ChatSettings: {
            allow_client_tools: boolean;
            allow_threads: boolean;
            allow_uploads: boolean;
            greeting: string;
            has_opening_flow: boolean;
            suggested_prompts: string[];
        };
        /** ChatStreamOptions */
        ChatStreamOptions: {
            /** @default null */
            include_usage?: boolean | null;
        };
        /** ChatThread */
        ChatThread: {
            thread: string | null;
            title: string;
            updated_at: string;
        };
        /** ChatToken */
        ChatToken: {
            chat_url: string;
            expires_at: string;
            token: string;
            user: string;
        };
        /** ChatToolCall */
        ChatToolCall: {
            /** @default null */
            function?: components["schemas"]["ChatFunctionCall"] | null;
            /** @default  */
            id?: string;
        };
        /** Checked */
        Checked: {
            faults: components["schemas"]["Fault"][];
            /** @default {} */
            handles: {
                [key: string]: string[];
            };
            /** @default [] */
            warnings: components["schemas"]["Fault"][];
        };
        /** CheckResult */
        CheckResult: {
            /** @default null */
            grader_model: string | null;
            /** @default  */
            message: string;
            /** @default false */
            model_labelled: boolean;
            passed: boolean;
            /** @default null */
            score: number | null;
            type: string;
        };
        /**
         * Chunk
         * @description A part of a document that is retrieved as a unit.
         */
        Chunk: {
            /** @default null */
            heading: string | null;
            /** @default null */
            page: number | null;
            text: string;
        };
        /**
         * Citation
         * @description A passage that the run retrieved. The answer refers to it as `[number]`.
         */
        Citation: {
            document_id: string;
            external_id: string;
            heading: string | null;
            knowledge_base_id: string;
            /** @default 0 */
            number?: number;
            page: number | null;
            text: string;
            title: string;
            url: string | null;
        };
        /**
         * ClientTool
         * @description A tool that the caller executes. `parameters` is the JSON Schema of its arguments.
         */
        ClientTool: {
            /** @default  */
            description?: string;
            name: string;
            parameters?: Record<string, unknown>;
        };
        /** ClientToolResult */
        ClientToolResult: {
            call_id: string;
            /** @default false */
            is_error?: boolean;
            result: unknown;
        };
        /** ConditionCountRequest */
        ConditionCountRequest: {
            condition: string;
            /** @default null */
            connection_id?: string | null;
        };
        /** Connection */
        Connection: {
            /** @default [] */
            agent_ids: string[];
            /** @default {} */
            agent_senders: {
                [key: string]: string[];
            };
            /** @default false */
            allow_anonymous: boolean;
            /** @default false */
            allow_bots: boolean;
            /** @default false */
            allow_client_tools: boolean;
            /** @default false */
            allow_external: boolean;
            /** @default true */
            allow_threads: boolean;
            /** @default false */
            allow_uploads: boolean;
            /** @default [] */
            allowed_origins: string[];
            /** @default null */
            allowed_senders: string[] | null;
            /** @default 100 */
            anonymous_messages_per_address: number;
            /** @default 500 */
            anonymous_messages_per_day: number;
            /** @default [] */
            approvers: string[];
            /** @default true */
            approvers_decide_shared: boolean;
            /** @default [] */
            blocked_senders: string[];
            bot: components["schemas"]["Bot"];
            /** @default null */
            business_account_id: string | null;
            /** @default null */
            chat_url: string | null;
            created_at: string;
            /** @default null */
            default_flow_id: string | null;
            /** @default true */
            enabled: boolean;
            /** @default null */
            error: string | null;
            /** @default [] */
            flow_ids: string[];
            /** @default  */
            greeting: string;
            id: string;
            /** @default 1000 */
            messages_per_day: number;
            /** @default 60 */
            messages_per_minute: number;
            name: string;
            /** @default {} */
            notices: {
                [key: string]: string;
            };
            /** @default null */
            opening_flow_id: string | null;
            /** @default true */
            posts_replies: boolean;
            /** @description A built-in channel provider, or one that this server has added. */
            provider: string | ("slack" | "telegram" | "whatsapp" | "web");
            public_hash: string;
            /**
             * @default webhook
             * @enum {unknown}
             */
            receives_by: "polling" | "webhook";
            /** @default null */
            reopen_template: components["schemas"]["MessageTemplate"] | null;
            /** @default 0 */
            reply_window_seconds: number;
            /** @default false */
            show_progress_messages: boolean;
            /** @default false */
            show_tool_activity: boolean;
            /**
             * @default active
             * @enum {unknown}
             */
            status: "active" | "failing" | "revoked";
            /** @default [] */
            suggested_prompts: string[];
            /** @default {} */
            tool_labels: {
                [key: string]: string;
            };
            /** @default null */
            transcription_model_id: string | null;
            /** @default null */
            webhook_url: string | null;
            workspace_id: string;
        };
        /** ConnectionChange */
        ConnectionChange: {
            agent_ids?: string[];
            agent_senders?: {
                [key: string]: (string | number)[];
            };
            allow_anonymous?: boolean;
            allow_bots?: boolean;
            allow_client_tools?: boolean;
            allow_external?: boolean;
            allow_threads?: boolean;
            allow_uploads?: boolean;
            allowed_origins?: string[];
            allowed_senders?: (string | number)[] | null;
            anonymous_messages_per_address?: number;
            anonymous_messages_per_day?: number;
            approvers?: (string | number)[];
            approvers_decide_shared?: boolean;
            blocked_senders?: (string | number)[];
            business_account_id?: string | null;
            /** @default null */
            credentials?: components["schemas"]["Credentials"] | null;
            default_flow_id?: string | null;
            enabled?: boolean;
            flow_ids?: string[];
            greeting?: string;
            messages_per_day?: number;
            messages_per_minute?: number;
            name?: string;
            notices?: {
                [key: string]: string;
            };
            opening_flow_id?: string | null;
            reopen_template?: components["schemas"]["MessageTemplate"] | null;
            show_progress_messages?: boolean;
            show_tool_activity?: boolean;
            suggested_prompts?: string[];
            tool_labels?: {
                [key: string]: string;
            };
            transcription_model_id?: string | null;
        };
        /**
         * ConnectionChangeCheck
         * @description A request to check whether a chat connection could change to `credentials`.
         */
        ConnectionChangeCheck: {
            /**
             * Credentials
             * @description The credentials that the connection's provider declares, by name.
             * @default {}
             */
            credentials?: {
                bot_token?: string | null;
                signing_secret?: string | null;
            } & {
                [key: string]: string | null;
            };
        };
        /** ConnectionWarning */
        ConnectionWarning: {
            /** @enum {unknown} */
            code: "address_limit_reached" | "agent_deleted" | "anonymous_limit_reached" | "flow_deleted" | "flow_disabled" | "flow_unpublished" | "no_origin" | "no_responder";
            message: string;
            /** @default null */
            resets_at: string | null;
        };
        /** ConnectLink */
        ConnectLink: {
            app_id: string;
            created_at: string;
            expires_at: string;
            id: string;
            installation_id: string | null;
            name: string | null;
            /** @default false */
            new_installation: boolean;
            redirect_uri: string;
            return_url: string | null;
            /**
             * @default open
             * @enum {unknown}
             */
            status: "cancelled" | "completed" | "expired" | "open" | "revoked";
            workspace_id: string | null;
        };
        /** ConnectSettings */
        ConnectSettings: {
            /** @default [] */
            return_urls?: string[];
        };
        /** Consent */
        Consent: {
            expires_at: string;
            url: string;
        };
        /** Contact */
        Contact: {
            /** @default {} */
            attributes: Record<string, unknown>;
            /** @default false */
            banned: boolean;
            connection_id: string;
            /** @default null */
            conversation_id: string | null;
            created_at: string;
            external_id: string;
            id: string;
            /** @default false */
            is_bot: boolean;
            /** @default  */
            language: string;
            /** @default null */
            last_active_at: string | null;
            /** @default  */
            name: string;
            /** @default false */
            opted_out: boolean;
            /** @default  */
            phone_number: string;
            recent?: components["schemas"]["Recent"];
            /**
             * @default active
             * @enum {unknown}
             */
            status: "active" | "blocked";
            /** @default [] */
            tags: string[];
            /** @default  */
            timezone: string;
            user: string;
            /** @default  */
            username: string;
            /** @default null */
            window_ends_at: string | null;
        };
        /** ContactChange */
        ContactChange: {
            attributes?: Record<string, unknown>;
            banned?: boolean;
            language?: string;
            opted_out?: boolean;
            tags?: string[];
        };
        /** ContactExportQuery */
        ContactExportQuery: {
            /** @default null */
            connection_id: string | null;
            /** @default  */
            q: string;
            /** @default null */
            segment_id: string | null;
        };
        /**
         * ContactImport
         * @description The result of an import. Each list has its first 1,000 entries.
         */
        ContactImport: {
            /** @default 0 */
            created: number;
            /** @default 0 */
            duplicates: number;
            /** @default [] */
            errors: components["schemas"]["ImportMessage"][];
            /** @default 0 */
            invalid: number;
            /** @default 0 */
            rows: number;
            /** @default 0 */
            unchanged: number;
            /** @default 0 */
            updated: number;
            /** @default [] */
            warnings: components["schemas"]["ImportMessage"][];
        };
        /** ContactImportOptions */
        ContactImportOptions: {
            /** @default null */
            connection_id: string | null;
            /** @default  */
            country: string;
            /** @default false */
            dry_run: boolean;
            /** @default  */
            encoding: string;
            /** @default false */
            skip_invalid: boolean;
        };
        /** ContactQuery */
        ContactQuery: {
            /** @default null */
            connection_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            segment_id: string | null;
        };
        /**
         * Conversation
         * @description Each commit that adds to its transcript publishes a notice with its id as the topic.
         */
        Conversation: {
            address: components["schemas"]["Address"];
            /** @default null */
            agent_id: string | null;
            /** @default  */
            answering: string;
            /** @default 0 */
            bot_streak: number;
            connection_id: string;
            contact_id: string;
            created_at: string;
            direct: boolean;
            /** @default null */
            error: string | null;
            id: string;
            /** @default  */
            last_message_id: string;
            /**
             * @default active
             * @enum {unknown}
             */
            status: "active" | "blocked";
            /** @default null */
            taken_over_by: string | null;
            /** @default null */
            taken_over_until: string | null;
            /** @default  */
            title: string;
            updated_at: string;
        };
        /** ConversationQuery */
        ConversationQuery: {
            /** @default null */
            connection_id: string | null;
            /** @default null */
            contact_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
        };
        /** ConversationStatus */
        ConversationStatus: {
            /** @default [] */
            activity: components["schemas"]["ToolActivity"][];
            /** @default [] */
            approvals: string[];
            /** @default [] */
            runs: string[];
            /** @default [] */
            tool_calls: components["schemas"]["PendingToolCall"][];
            /** @default false */
            working: boolean;
        };
        /** CostCheck */
        CostCheck: {
            max: string;
            /** @enum {unknown} */
            type: "cost";
        };
        count_segment_in_workspace_query: {
            /** @default null */
            connection_id?: string | null;
        };
        create_chat_completion_in_workspace_result: Record<string, unknown>;
        create_replay_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        create_run_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        /** CreatedApiKey */
        CreatedApiKey: {
            created_at: string;
            /** @enum {unknown} */
            environment: "production" | "sandbox";
            /** @default null */
            expires_at: string | null;
            hint: string;
            id: string;
            name: string;
            organization_id: string;
            /** @default null */
            revoked_at: string | null;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
            secret: string | null;
            workspace_id: string | null;
        };
        /** CreatedConnectLink */
        CreatedConnectLink: {
            app_id: string;
            created_at: string;
            expires_at: string;
            id: string;
            installation_id: string | null;
            name: string | null;
            /** @default false */
            new_installation: boolean;
            redirect_uri: string;
            return_url: string | null;
            /**
             * @default open
             * @enum {unknown}
             */
            status: "cancelled" | "completed" | "expired" | "open" | "revoked";
            url: string | null;
            workspace_id: string | null;
        };
        /**
         * Credentials
         * @description The credentials that the connection's provider declares, by name.
         */
        Credentials: {
            bot_token?: string | null;
            signing_secret?: string | null;
        } & {
            [key: string]: string | null;
        };
        /** Dataset */
        Dataset: {
            /** @default [] */
            checks: (components["schemas"]["ToolCalledCheck"] | components["schemas"]["ToolNotCalledCheck"] | components["schemas"]["TextCheck"] | components["schemas"]["SchemaCheck"] | components["schemas"]["CostCheck"] | components["schemas"]["TurnsCheck"] | components["schemas"]["DivergencesCheck"] | components["schemas"]["RubricCheck"])[];
            created_at: string;
            /** @default  */
            description: string;
            id: string;
            name: string;
            workspace_id: string | null;
        };
        /** DatasetChange */
        DatasetChange: {
            checks?: (components["schemas"]["ToolCalledCheck"] | components["schemas"]["ToolNotCalledCheck"] | components["schemas"]["TextCheck"] | components["schemas"]["SchemaCheck"] | components["schemas"]["CostCheck"] | components["schemas"]["TurnsCheck"] | components["schemas"]["DivergencesCheck"] | components["schemas"]["RubricCheck"])[];
            description?: string;
            name?: string;
        };
        /** DeadJob */
        DeadJob: {
            attempts: number;
            error: string;
            id: string;
            kind: string;
            subject_id: string | null;
            workspace_id: string | null;
        };
        decide_approval_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        /**
         * Delay
         * @description A wait that began at `since`. The waiting turn or call fails at `deadline`.
         */
        Delay: {
            /** @enum {unknown} */
            cause: "app" | "model_busy" | "provider_error" | "rate_limited";
            deadline: string;
            since: string;
        };
        delete_channel_app_in_workspace_query: {
            /** @default false */
            keep_at_provider?: boolean;
        };
        /** Delivery */
        Delivery: {
            attempts: components["schemas"]["Attempt"][];
            id: string;
            next_attempt_at: string | null;
            payload: Record<string, unknown>;
            /** @enum {unknown} */
            status: "delivered" | "failed" | "pending";
            type: string;
            webhook_id: string;
        };
        /** DeliveryQuery */
        DeliveryQuery: {
            /** @default null */
            cursor: string | null;
            /** @default false */
            failing: boolean;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            scan_limit: number | null;
            /** @default null */
            status: ("delivered" | "failed" | "pending") | null;
            /** @default null */
            type: string | null;
        };
        /**
         * Delta
         * @description A chunk of the text that the model is streaming.
         */
        Delta: {
            offset: number;
            /** @default false */
            tentative?: boolean;
            text: string;
            turn: number;
        };
        /**
         * Difference
         * @description The candidate's mean pass rate minus the baseline's, and its confidence interval.
         */
        Difference: {
            case_count: number;
            /** @default 0.95 */
            confidence_level: number;
            high: number;
            low: number;
            mean: number;
            /** @default bonett_price */
            method: string;
        };
        /**
         * Divergence
         * @description A call of a replay that matches no recorded call.
         */
        Divergence: {
            app: string;
            call_id: string;
            tool: string;
            turn: number;
        };
        /** DivergencesCheck */
        DivergencesCheck: {
            /** @default 0 */
            max?: number;
            /** @enum {unknown} */
            type: "divergences";
        };
        /** Document */
        Document: {
            /** @default 0 */
            chunk_count: number;
            created_at: string;
            /** @default null */
            error: components["schemas"]["DocumentError"] | null;
            external_id: string;
            /** @default null */
            file_id: string | null;
            id: string;
            /** @default null */
            indexed_at: string | null;
            knowledge_base_id: string;
            /** @default {} */
            metadata: {
                [key: string]: string | number | boolean | (string | number | boolean)[];
            };
            /** @default null */
            next_refresh_at: string | null;
            /** @default 0 */
            progress: number;
            /** @default null */
            refresh_seconds: number | null;
            /** @default null */
            sha256: string | null;
            /** @default null */
            sitemap_id: string | null;
            /**
             * @default indexing
             * @enum {unknown}
             */
            status: "failed" | "indexing" | "ready";
            title: string | null;
            updated_at: string;
            /** @default null */
            url: string | null;
            /** @default [] */
            warnings: string[];
        };
        /** DocumentCounts */
        DocumentCounts: {
            /** @default 0 */
            failed: number;
            /** @default 0 */
            indexing: number;
            /** @default 0 */
            ready: number;
        };
        /** DocumentError */
        DocumentError: {
            code: string;
            message: string;
        };
        /** DocumentQuery */
        DocumentQuery: {
            /** @default null */
            cursor: string | null;
            /** @default null */
            external_id: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            status: ("failed" | "indexing" | "ready") | null;
        };
        download_contacts_in_workspace_query: {
            /** @default null */
            connection_id?: string | null;
            /** @default  */
            q?: string;
            /** @default null */
            segment_id?: string | null;
        };
        download_flow_answers_in_workspace_query: {
            /** @default null */
            version?: number | null;
        };
        download_usage_in_organization_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            group_by?: ("agent" | "day" | "model" | "user" | "workspace") | null;
            /** @default null */
            model?: string | null;
            /** @default null */
            since?: string | null;
            /** @default null */
            until?: string | null;
            /** @default null */
            user?: string | null;
        };
        download_usage_in_workspace_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            group_by?: ("agent" | "day" | "model" | "user" | "workspace") | null;
            /** @default null */
            model?: string | null;
            /** @default null */
            since?: string | null;
            /** @default null */
            until?: string | null;
            /** @default null */
            user?: string | null;
        };
        /**
         * Draft
         * @description A chunk of a reply that is still being generated.
         */
        Draft: {
            restart: boolean;
            run_id: string;
            text: string;
        };
        /** DraftPublication */
        DraftPublication: {
            /** @default null */
            version?: number | null;
        };
        /** EarlierMessage */
        EarlierMessage: {
            /** @default [] */
            file_ids?: string[];
            /** @enum {unknown} */
            role: "assistant" | "user";
            text: string;
        };
        /** Error */
        Error: {
            error: components["schemas"]["ErrorDetail"];
        };
        /** ErrorDetail */
        ErrorDetail: {
            code: string;
            fields: {
                [key: string]: string;
            };
            message: string;
        };
        /** Evaluation */
        Evaluation: {
            agent_id: string;
            /** @default null */
            agent_version: number | null;
            /** @default null */
            baseline_id: string | null;
            /** @default null */
            baseline_version: number | null;
            /** @default null */
            budget: components["schemas"]["EvaluationBudget"] | null;
            /** @default 4 */
            concurrency: number;
            created_at: string;
            dataset_id: string;
            /** @default null */
            ended_at: string | null;
            /** @default null */
            error: components["schemas"]["RunError"] | null;
            /** @default 0 */
            finished_count: number;
            /** @default null */
            grader_model_id: string | null;
            id: string;
            /** @default null */
            instructions: string | null;
            /** @default null */
            model_id: string | null;
            /** @default 1 */
            repetitions: number;
            run_count: number;
            /** @default null */
            run_workspace_id: string | null;
            /**
             * @default running
             * @enum {unknown}
             */
            status: "cancelled" | "completed" | "failed" | "running";
            /** @default 0 */
            tolerance: number;
            /**
             * @default {
             *       "input_tokens": 0,
             *       "output_tokens": 0,
             *       "cached_tokens": 0,
             *       "cache_write_tokens": 0,
             *       "cost": null
             *     }
             */
            usage: components["schemas"]["Usage"];
            workspace_id: string | null;
        };
        /**
         * EvaluationBudget
         * @description The usage of runs and grading at which an evaluation stops.
         */
        EvaluationBudget: {
            /** @default null */
            cost?: string | null;
            /** @default null */
            tokens?: number | null;
        };
        /** EvaluationQuery */
        EvaluationQuery: {
            /** @default null */
            agent_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default null */
            dataset_id: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
        };
        /** EvaluationReport */
        EvaluationReport: {
            baseline_pass_rate: number | null;
            cases: components["schemas"]["CaseReport"][];
            counts: {
                [key: string]: number;
            };
            difference: components["schemas"]["Difference"] | null;
            model_labelled: boolean;
            pass_rate: number | null;
            passed: boolean;
        };
        /**
         * EvaluationResult
         * @description The outcome of one repetition of a case.
         */
        EvaluationResult: {
            case_id: string;
            /** @default [] */
            checks: components["schemas"]["CheckResult"][];
            /** @default 0 */
            divergence_count: number;
            /** @default null */
            error: components["schemas"]["RunError"] | null;
            repetition: number;
            run_id: string;
            /**
             * @default running
             * @enum {unknown}
             */
            status: "error" | "failed" | "passed" | "running";
            /** @enum {unknown} */
            variant: "baseline" | "candidate";
            workspace_id: string;
        };
        /** Event */
        Event: {
            created_at: string;
            data: Record<string, unknown>;
            sequence: number;
            type: string;
        };
        /** EventQuery */
        EventQuery: {
            /** @default 0 */
            after: number;
            /** @default 0 */
            cursor: number;
            /** @default 1000 */
            limit: number;
        };
        /** Export */
        Export: {
            created_at: string;
            /** @default null */
            error: string | null;
            expires_at: string;
            id: string;
            /** @default null */
            size: number | null;
            /**
             * @default pending
             * @enum {unknown}
             */
            status: "completed" | "failed" | "pending";
            workspace_id: string;
        };
        /**
         * Fault
         * @description An error or warning at one location of a definition.
         */
        Fault: {
            message: string;
            /** @default null */
            node: string | null;
            path: string;
        };
        /** Feedback */
        Feedback: {
            agent_id: string;
            agent_version: number;
            comment: string | null;
            created_at: string;
            id: string;
            /** @enum {unknown} */
            rating: "down" | "up";
            run_id: string;
            /** @enum {unknown} */
            source: "api" | "chat" | "member";
            updated_at: string;
            user: string | null;
            workspace_id: string;
        };
        /** FeedbackQuery */
        FeedbackQuery: {
            /** @default null */
            agent_id: string | null;
            /** @default null */
            agent_version: number | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            rating: ("down" | "up") | null;
            /** @default null */
            scan_limit: number | null;
        };
        /** File */
        File: {
            /** @default null */
            contact_id: string | null;
            content_type: string;
            /** @default null */
            conversation_id: string | null;
            created_at: string;
            id: string;
            name: string;
            /** @default null */
            run_id: string | null;
            sha256: string;
            size: number;
            /**
             * @default upload
             * @enum {unknown}
             */
            source: "chat" | "request" | "run" | "upload";
            /** @default null */
            user: string | null;
            workspace_id: string | null;
        };
        /** FileQuery */
        FileQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            user: string | null;
        };
        /**
         * FileReference
         * @description A file as a message refers to it. The file may have been erased since.
         */
        FileReference: {
            content_type: string;
            id: string;
            name: string;
            size: number;
        };
        /** FileUploadQuery */
        FileUploadQuery: {
            name: string;
            /** @default null */
            user: string | null;
        };
        /**
         * FileUsage
         * @description The total size of the stored files, and the limit on it.
         */
        FileUsage: {
            max_storage_bytes: number;
            used_bytes: number;
        };
        /** Flow */
        Flow: {
            created_at: string;
            /** @default [] */
            credentials: components["schemas"]["FlowCredential"][];
            definition?: Record<string, unknown>;
            /** @default true */
            enabled: boolean;
            /** @default [] */
            events: string[];
            /** @default true */
            has_changes: boolean;
            id: string;
            key: string;
            name: string;
            updated_at: string;
            /** @default null */
            version: number | null;
            workspace_id: string | null;
        };
        /** FlowAnalytics */
        FlowAnalytics: {
            nodes: {
                [key: string]: components["schemas"]["NodeAnalytics"];
            };
            sessions: components["schemas"]["NodeAnalytics"];
            version: number | null;
        };
        /**
         * FlowAnswers
         * @description What the contact answered in one session.
         */
        FlowAnswers: {
            answers: Record<string, unknown>;
            contact_id: string | null;
            /** @default  */
            contact_name: string;
            created_at: string;
            session_id: string;
            /** @enum {unknown} */
            status: "active" | "cancelled" | "completed" | "expired" | "failed" | "handed_off" | "queued";
            version: number;
        };
        /** FlowChange */
        FlowChange: {
            definition?: Record<string, unknown>;
            enabled?: boolean;
            name?: string;
        };
        /**
         * FlowCredential
         * @description Sent only to its origin, so that editing a flow cannot send it elsewhere.
         */
        FlowCredential: {
            header: string;
            name: string;
            origin: string;
            prefix: string;
        };
        /** FlowEvent */
        FlowEvent: {
            contact_id: string;
            /** @default null */
            conversation_id?: string | null;
            /** @default {} */
            data?: Record<string, unknown>;
            name: string;
        };
        /** FlowSession */
        FlowSession: {
            /** @default null */
            answers: Record<string, unknown> | null;
            contact_id: string | null;
            conversation_id: string | null;
            created_at: string;
            /** @default null */
            ended_at: string | null;
            /** @default null */
            error: components["schemas"]["Problem"] | null;
            flow_id: string;
            /** @default null */
            handoff: Record<string, unknown> | null;
            id: string;
            /** @default null */
            node: string | null;
            /** @default null */
            outcome: string | null;
            /** @default null */
            root_session_id: string | null;
            /** @default null */
            run_id: string | null;
            /** @enum {unknown} */
            status: "active" | "cancelled" | "completed" | "expired" | "failed" | "handed_off" | "queued";
            /** @default 0 */
            steps: number;
            trigger: string;
            variables: Record<string, unknown>;
            version: number;
            /** @default null */
            waiting_for: ("answer" | "http" | "person" | "run" | "search" | "time") | null;
            /** @default null */
            waiting_until: string | null;
        };
        /** FlowSessionQuery */
        FlowSessionQuery: {
            /** @default null */
            contact_id: string | null;
            /** @default null */
            conversation_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default null */
            flow_id: string | null;
            /** @default 50 */
            limit: number;
            /**
             * @default newest
             * @enum {unknown}
             */
            order: "newest" | "oldest";
            /** @default  */
            q: string;
            /** @default null */
            status: ("active" | "cancelled" | "completed" | "expired" | "failed" | "handed_off" | "queued") | null;
        };
        /** FlowTestResult */
        FlowTestResult: {
            /** @default null */
            error: string | null;
            name: string;
            passed: boolean;
            /** @default null */
            step: number | null;
        };
        /** FlowVersion */
        FlowVersion: {
            /** @default {} */
            agents: {
                [key: string]: string;
            };
            /** @default [] */
            calls: string[];
            created_at: string;
            definition: Record<string, unknown>;
            flow_id: string;
            /** @default {} */
            knowledge_bases: {
                [key: string]: string;
            };
            /** @default {} */
            models: {
                [key: string]: string;
            };
            /** @default [] */
            subflows: components["schemas"]["Source"][];
            version: number;
        };
        /**
         * FormField
         * @description One field of a form. A `text` is a template that can be translated.
         */
        FormField: {
            /** @default false */
            advanced?: boolean;
            /** @default [] */
            choices?: unknown[];
            /** @default null */
            default?: unknown;
            /** @default [] */
            fields?: components["schemas"]["FormField"][];
            /** @default  */
            help?: string;
            /** @default null */
            item?: components["schemas"]["FormField"] | null;
            /** @default null */
            key?: components["schemas"]["FormField"] | null;
            /** @enum {unknown} */
            kind: "boolean" | "choice" | "condition" | "duration" | "integer" | "json" | "list" | "map" | "number" | "object" | "string" | "template" | "text" | "value" | "variable";
            /** @default  */
            label?: string;
            /** @default  */
            name?: string;
            /** @default null */
            picker?: ("agent" | "app" | "credential" | "flow" | "knowledge_base" | "list" | "model" | "tool" | "tool_arguments") | null;
            /** @default false */
            required?: boolean;
            /** @default  */
            shorthand?: string;
            /** @default [] */
            shown_if?: unknown[];
        };
        get_agent_as_model_in_workspace_result: Record<string, unknown>;
        get_flow_analytics_in_organization_query: {
            /** @default null */
            version?: number | null;
        };
        get_flow_analytics_in_workspace_query: {
            /** @default null */
            version?: number | null;
        };
        get_run_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        /** Grant */
        Grant: {
            app_id: string;
            approval_required: string[];
            created_at: string;
            grantee_id: string;
            id: string;
            installation_id: string | null;
            requester_confirms: string[];
            tools: string[];
        };
        /** GrantChange */
        GrantChange: {
            approval_required?: string[];
            requester_confirms?: string[];
            tools?: string[];
        };
        /** HandBack */
        HandBack: {
            /** @default {} */
            data?: Record<string, unknown>;
            /** @default default */
            outcome?: string;
        };
        handle_mcp_request_in_workspace_query: {
            /** @default null */
            user?: string | null;
        };
        handle_mcp_request_in_workspace_result: Record<string, unknown>;
        /**
         * Handoff
         * @description A change of a run's agent. The previous agent took the turns up to `turn`.
         */
        Handoff: {
            previous_agent_id: string;
            previous_agent_version: number;
            turn: number;
        };
        /** Health */
        Health: {
            /** @default ok */
            status: string;
        };
        /** HistoryQuery */
        HistoryQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default null */
            thread: string | null;
        };
        /** Holdup */
        Holdup: {
            /** @enum {unknown} */
            code: "app_busy" | "app_paused" | "app_unreachable" | "budget" | "cancelling" | "earlier_run" | "listing_tools" | "no_worker" | "paused" | "provider_backoff" | "server_fault" | "sub_agent" | "tools_missing";
            /** @default null */
            deadline: string | null;
            message: string;
            /** @default null */
            subject_id: string | null;
            /** @default null */
            until: string | null;
        };
        import_contacts_in_workspace_query: {
            /** @default null */
            connection_id?: string | null;
            /** @default  */
            country?: string;
            /** @default false */
            dry_run?: boolean;
            /** @default  */
            encoding?: string;
            /** @default false */
            skip_invalid?: boolean;
        };
        /** ImportCounts */
        ImportCounts: {
            /** @default 0 */
            created: number;
            /** @default 0 */
            deleted: number;
            /** @default 0 */
            unchanged: number;
            /** @default 0 */
            updated: number;
        };
        /** ImportMessage */
        ImportMessage: {
            message: string;
            row: number | null;
        };
        /**
         * InboxEntry
         * @description A conversation as the inbox lists it.
         */
        InboxEntry: {
            assignee_id: string | null;
            connection_id: string;
            contact_id: string;
            direct: boolean;
            email: string | null;
            id: string;
            name: string;
            preview: components["schemas"]["MessagePreview"] | null;
            queue: string | null;
            unread_count: number;
            updated_at: string;
            waiting_since: string | null;
        };
        /** InboxQuery */
        InboxQuery: {
            /** @default null */
            assignee: string | null;
            /** @default null */
            connection_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            queue: string | null;
            /**
             * @default all
             * @enum {unknown}
             */
            status: "all" | "waiting";
        };
        /**
         * InboxSummary
         * @description The numbers of waiting conversations. Each stops at 100.
         */
        InboxSummary: {
            assigned_to_me_count: number;
            newest: components["schemas"]["InboxEntry"] | null;
            queue_counts: {
                [key: string]: number;
            };
            unassigned_count: number;
            waiting_count: number;
        };
        /** Installation */
        Installation: {
            app_id: string;
            created_at: string;
            /** @default 1 */
            credential_version: number;
            /** @default null */
            discovered_at: string | null;
            /** @default null */
            error: string | null;
            id: string;
            /** @default [] */
            missing_scopes: string[];
            name: string;
            /** @default [] */
            scopes: string[];
            /**
             * @default pending
             * @enum {unknown}
             */
            status: "active" | "pending" | "reconnect_required" | "unreachable";
            workspace_id: string | null;
        };
        /** InstallationChange */
        InstallationChange: {
            name?: string;
            token?: string;
        };
        /** Invitation */
        Invitation: {
            created_at: string;
            email: string;
            expires_at: string;
            id: string;
            invited_by: string;
            organization_id: string;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
        };
        /** KnowledgeBase */
        KnowledgeBase: {
            available_to_shared_agents: boolean;
            created_at: string;
            document_counts: components["schemas"]["DocumentCounts"];
            embedding_model_id: string | null;
            /** @default 1 */
            generation: number;
            id: string;
            name: string;
            workspace_id: string | null;
        };
        /** KnowledgeBaseChange */
        KnowledgeBaseChange: {
            available_to_shared_agents?: boolean;
            embedding_model_id?: string | null;
            name?: string;
        };
        /** Limits */
        Limits: {
            /** @default 50000 */
            max_queued_runs?: number;
            /** @default 10737418240 */
            max_storage_bytes?: number;
            /** @default 2000 */
            requests_per_second?: number;
        };
        /** Line */
        Line: {
            /** @default [] */
            buttons: string[];
            /** @default null */
            input_kind: string | null;
            /** @default {} */
            links: {
                [key: string]: string;
            };
            /** @default null */
            media: components["schemas"]["Media"] | null;
            /** @enum {unknown} */
            role: "contact" | "flow" | "person";
            text: string;
        };
        list_agent_results_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_agent_results_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_agent_versions_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_agent_versions_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_agents_as_models_in_workspace_result: Record<string, unknown>;
        list_agents_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_agents_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_api_keys_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_app_operations_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("excluded" | "imported" | "unsupported") | null;
        };
        list_app_tools_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_apps_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_broadcast_recipients_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("cancelled" | "failed" | "pending" | "sending" | "sent" | "skipped" | "unknown") | null;
        };
        list_broadcasts_in_workspace_query: {
            /** @default null */
            connection_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("cancelled" | "completed" | "paused" | "scheduled" | "sending") | null;
        };
        list_cases_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_cases_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_channel_apps_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_channel_teams_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_chunks_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_chunks_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_connect_links_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_connect_links_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_connections_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_contacts_in_workspace_query: {
            /** @default null */
            connection_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            segment_id?: string | null;
        };
        list_conversations_in_workspace_query: {
            /** @default null */
            connection_id?: string | null;
            /** @default null */
            contact_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_datasets_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_datasets_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_dead_jobs_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_dead_jobs_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_deliveries_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default false */
            failing?: boolean;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            scan_limit?: number | null;
            /** @default null */
            status?: ("delivered" | "failed" | "pending") | null;
            /** @default null */
            type?: string | null;
        };
        list_documents_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default null */
            external_id?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("failed" | "indexing" | "ready") | null;
        };
        list_documents_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default null */
            external_id?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("failed" | "indexing" | "ready") | null;
        };
        list_evaluation_results_in_organization_query: {
            /** @default null */
            case_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("error" | "failed" | "passed" | "running") | null;
            /** @default null */
            variant?: ("baseline" | "candidate") | null;
        };
        list_evaluation_results_in_workspace_query: {
            /** @default null */
            case_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("error" | "failed" | "passed" | "running") | null;
            /** @default null */
            variant?: ("baseline" | "candidate") | null;
        };
        list_evaluations_in_organization_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            dataset_id?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_evaluations_in_workspace_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            dataset_id?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_exports_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_feedback_in_organization_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            agent_version?: number | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            rating?: ("down" | "up") | null;
            /** @default null */
            scan_limit?: number | null;
        };
        list_feedback_in_workspace_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            agent_version?: number | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            rating?: ("down" | "up") | null;
            /** @default null */
            scan_limit?: number | null;
        };
        list_files_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            user?: string | null;
        };
        list_files_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            user?: string | null;
        };
        list_flow_answers_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            version?: number | null;
        };
        list_flow_grants_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_flow_grants_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_flow_sessions_in_workspace_query: {
            /** @default null */
            contact_id?: string | null;
            /** @default null */
            conversation_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            flow_id?: string | null;
            /** @default 50 */
            limit?: number;
            /**
             * @default newest
             * @enum {unknown}
             */
            order?: "newest" | "oldest";
            /** @default  */
            q?: string;
            /** @default null */
            status?: ("active" | "cancelled" | "completed" | "expired" | "failed" | "handed_off" | "queued") | null;
        };
        list_flow_steps_in_workspace_query: {
            /** @default 0 */
            cursor?: number;
            /** @default 200 */
            limit?: number;
        };
        list_flow_versions_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_flow_versions_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_flows_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_flows_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_grants_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_grants_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_inbox_in_workspace_query: {
            /** @default null */
            assignee?: string | null;
            /** @default null */
            connection_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            queue?: string | null;
            /**
             * @default all
             * @enum {unknown}
             */
            status?: "all" | "waiting";
        };
        list_installation_tools_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_installation_tools_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_installations_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_installations_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_invitations_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_knowledge_bases_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_knowledge_bases_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_members_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_memories_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            user?: string | null;
        };
        list_messages_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /**
             * @default oldest
             * @enum {unknown}
             */
            order?: "newest" | "oldest";
            /** @default  */
            q?: string;
        };
        list_model_connections_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_models_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_notes_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_pauses_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_pauses_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_queues_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_run_events_in_workspace_query: {
            /** @default 0 */
            after?: number;
            /** @default 0 */
            cursor?: number;
            /** @default 1000 */
            limit?: number;
        };
        list_run_feedback_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_runs_in_organization_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            feedback?: ("down" | "up") | null;
            /** @default 50 */
            limit?: number;
            /** @default null */
            parent_run_id?: string | null;
            /** @default  */
            q?: string;
            /** @default null */
            replay_of?: string | null;
            /** @default null */
            root_run_id?: string | null;
            /** @default null */
            scan_limit?: number | null;
            /** @default null */
            session_id?: string | null;
            /** @default null */
            status?: ("cancelled" | "completed" | "failed" | "queued" | "running" | "waiting_for_approval" | "waiting_for_client") | null;
            /** @default false */
            top_level?: boolean;
            /** @default null */
            user?: string | null;
        };
        list_runs_in_workspace_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            feedback?: ("down" | "up") | null;
            /** @default 50 */
            limit?: number;
            /** @default null */
            parent_run_id?: string | null;
            /** @default  */
            q?: string;
            /** @default null */
            replay_of?: string | null;
            /** @default null */
            root_run_id?: string | null;
            /** @default null */
            scan_limit?: number | null;
            /** @default null */
            session_id?: string | null;
            /** @default null */
            status?: ("cancelled" | "completed" | "failed" | "queued" | "running" | "waiting_for_approval" | "waiting_for_client") | null;
            /** @default false */
            top_level?: boolean;
            /** @default null */
            user?: string | null;
        };
        list_saved_replies_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_schedules_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_schedules_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_segments_in_workspace_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_usage_in_organization_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            group_by?: ("agent" | "day" | "model" | "user" | "workspace") | null;
            /** @default 50 */
            limit?: number;
            /** @default null */
            model?: string | null;
            /** @default  */
            q?: string;
            /** @default null */
            since?: string | null;
            /** @default null */
            until?: string | null;
            /** @default null */
            user?: string | null;
        };
        list_usage_in_workspace_query: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default null */
            group_by?: ("agent" | "day" | "model" | "user" | "workspace") | null;
            /** @default 50 */
            limit?: number;
            /** @default null */
            model?: string | null;
            /** @default  */
            q?: string;
            /** @default null */
            since?: string | null;
            /** @default null */
            until?: string | null;
            /** @default null */
            user?: string | null;
        };
        list_webhooks_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        list_workspaces_in_organization_query: {
            /** @default null */
            cursor?: string | null;
            /** @default null */
            external_id?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
        };
        /** Location */
        Location: {
            latitude: number;
            longitude: number;
        };
        /** McpParams */
        McpParams: {
            /** @default {} */
            _meta?: Record<string, unknown>;
            /** @default null */
            arguments?: Record<string, unknown> | null;
            /** @default  */
            name?: string;
            /** @default  */
            protocolVersion?: string;
        };
        /** McpQuery */
        McpQuery: {
            /** @default null */
            user: string | null;
        };
        /**
         * McpRequest
         * @description A JSON-RPC request, or a notification if it has no `id`.
         */
        McpRequest: {
            /** @default null */
            id?: number | string | null;
            method: string;
            params?: components["schemas"]["McpParams"];
        };
        /** Me */
        Me: {
            confined: boolean;
            email: string | null;
            /** @enum {unknown} */
            environment: "production" | "sandbox";
            /** @enum {unknown} */
            kind: "api_key" | "person";
            name: string;
            organization_id: string;
            organizations: components["schemas"]["Membership"][];
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
            workspace_id: string | null;
        };
        /**
         * Media
         * @description A media file by URL. The provider fetches the URL, and Zupflow never does.
         */
        Media: {
            /** @enum {unknown} */
            kind: "audio" | "file" | "image" | "video";
            url: string;
        };
        /** Member */
        Member: {
            created_at: string;
            email: string | null;
            id: string;
            issuer: string;
            name: string;
            organization_id: string;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
            subject: string;
        };
        /** MemberChange */
        MemberChange: {
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
        };
        /** Membership */
        Membership: {
            id: string;
            /** @default null */
            member_id: string | null;
            name: string;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
        };
        /** Memory */
        Memory: {
            /** @default null */
            contact_id: string | null;
            /** @default null */
            conversation_id: string | null;
            created_at: string;
            id: string;
            /** @default true */
            private: boolean;
            /** @default null */
            run_id: string | null;
            text: string;
            updated_at: string;
            user: string;
        };
        /** MemoryChange */
        MemoryChange: {
            text?: string;
        };
        /** MemoryQuery */
        MemoryQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            user: string | null;
        };
        /** MessagePreview */
        MessagePreview: {
            created_at: string;
            id: string;
            /** @enum {unknown} */
            role: "agent" | "contact" | "flow" | "person" | "system";
            text: string;
        };
        /**
         * MessageTemplate
         * @description A template to send, with the values of its parameters.
         */
        MessageTemplate: {
            /** @default {} */
            button_parameters?: {
                [key: string]: string;
            };
            /** @default null */
            header_media?: components["schemas"]["TemplateHeaderMedia"] | null;
            /** @default [] */
            header_parameters?: string[] | {
                [key: string]: string;
            };
            /** @default en_US */
            language?: string;
            name: string;
            /** @default [] */
            parameters?: string[] | {
                [key: string]: string;
            };
        };
        /** Model */
        Model: {
            connection_id: string;
            /** @default null */
            context_tokens: number | null;
            created_at: string;
            id: string;
            /** @default null */
            input_types: ("image" | "pdf")[] | null;
            max_output_tokens: number | null;
            name: string;
            options: Record<string, unknown>;
            /** @default null */
            prices: components["schemas"]["Prices"] | null;
        };
        /** ModelChange */
        ModelChange: {
            context_tokens?: number | null;
            input_types?: ("image" | "pdf")[] | null;
            max_output_tokens?: number | null;
            name?: string;
            options?: Record<string, unknown>;
            prices?: components["schemas"]["Prices"] | null;
        };
        /** ModelConnection */
        ModelConnection: {
            base_url: string | null;
            created_at: string;
            id: string;
            name: string;
            /** @enum {unknown} */
            provider: "anthropic" | "openai" | "openai_compatible" | "openrouter";
        };
        /** ModelConnectionChange */
        ModelConnectionChange: {
            api_key?: string;
            name?: string;
        };
        /** NewAgent */
        NewAgent: {
            /** @default 86400 */
            approval_seconds?: number;
            /** @default null */
            context_template?: string | null;
            /** @default  */
            description?: string;
            /** @default 15 */
            fallback_after_seconds?: number;
            /** @default [] */
            fallback_model_ids?: string[];
            /** @default 200000 */
            history_characters?: number;
            instructions: string;
            /** @default [] */
            knowledge_base_ids?: string[];
            /** @default 900 */
            max_seconds?: number;
            /** @default 25 */
            max_turns?: number;
            /** @default false */
            memory?: boolean;
            model_id: string;
            name: string;
            /** @default false */
            operator_handoff?: boolean;
            /** @default null */
            operator_queue?: string | null;
            /** @default 2 */
            output_retries?: number;
            /** @default null */
            output_schema?: Record<string, unknown> | null;
            /** @default 50000 */
            result_characters?: number;
            /** @default [] */
            sub_agents?: components["schemas"]["SubAgent"][];
            /** @default null */
            transcription_model_id?: string | null;
        };
        /** NewApiKey */
        NewApiKey: {
            /** @default null */
            expires_at?: string | null;
            name: string;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
            /** @default null */
            workspace_id?: string | null;
        };
        /** NewApp */
        NewApp: {
            /** @default false */
            allow_path_slashes?: boolean;
            /**
             * @default none
             * @enum {unknown}
             */
            auth?: "mcp_oauth" | "none" | "oauth2" | "token";
            /** @default null */
            base_url?: string | null;
            /** @default {} */
            bound_arguments?: {
                [key: string]: string | null;
            };
            /** @default [] */
            include_operations?: string[];
            key: string;
            /** @default 128 */
            max_concurrency?: number;
            /** @default null */
            mcp_url?: string | null;
            name: string;
            /** @default null */
            openapi?: string | Record<string, unknown> | null;
            /** @default null */
            openapi_url?: string | null;
            /** @default false */
            shared?: boolean;
            /** @default 300 */
            timeout_seconds?: number;
            /** @default null */
            token?: string | null;
            /** @default null */
            token_header?: string | null;
            /** @default null */
            token_help?: string | null;
            /** @default null */
            token_scheme?: ("basic" | "bearer") | null;
        };
        /** NewBroadcast */
        NewBroadcast: {
            connection_id: string;
            /** @default [] */
            file_ids?: string[];
            /** @default null */
            flow_id?: string | null;
            /**
             * @default markdown
             * @enum {unknown}
             */
            format?: "markdown" | "plain";
            /** @default null */
            media?: components["schemas"]["Media"] | null;
            /** @default null */
            name?: string | null;
            /** @default null */
            segment_id?: string | null;
            /** @default null */
            send_at?: string | null;
            /** @default null */
            template?: components["schemas"]["MessageTemplate"] | null;
            /** @default null */
            text?: string | {
                [key: string]: string;
            } | null;
        };
        /**
         * NewCase
         * @description A case that is copied from the run `run_id`, or else declared by `input`.
         */
        NewCase: {
            /** @default null */
            checks?: (components["schemas"]["ToolCalledCheck"] | components["schemas"]["ToolNotCalledCheck"] | components["schemas"]["TextCheck"] | components["schemas"]["SchemaCheck"] | components["schemas"]["CostCheck"] | components["schemas"]["TurnsCheck"] | components["schemas"]["DivergencesCheck"] | components["schemas"]["RubricCheck"])[] | null;
            /** @default null */
            context?: Record<string, unknown> | null;
            /** @default [] */
            history?: components["schemas"]["EarlierMessage"][];
            /** @default null */
            input?: string | null;
            /** @default null */
            name?: string | null;
            /** @default null */
            run_id?: string | null;
            /** @default [] */
            tool_results?: components["schemas"]["RecordedCall"][];
            /** @default null */
            user?: string | null;
        };
        /** NewChannelApp */
        NewChannelApp: {
            agent_id: string;
            /** @default  */
            description?: string;
            /** @default null */
            name?: string | null;
            team_id: string;
            /** @default false */
            token_rotation?: boolean;
        };
        /** NewChannelTeam */
        NewChannelTeam: {
            /** @default null */
            name?: string | null;
            /**
             * @default slack
             * @enum {unknown}
             */
            provider?: "slack";
            refresh_token: string;
        };
        /** NewChatMessage */
        NewChatMessage: {
            /** @default null */
            contact_id?: string | null;
            /** @default [] */
            file_ids?: string[];
            /**
             * @default markdown
             * @enum {unknown}
             */
            format?: "markdown" | "plain";
            /** @default false */
            take_over?: boolean;
            /** @default null */
            template?: components["schemas"]["MessageTemplate"] | null;
            /** @default  */
            text?: string;
        };
        /** NewChatToken */
        NewChatToken: {
            /** @default null */
            context?: Record<string, unknown> | null;
            /** @default 900 */
            expires_in?: number;
            /** @default null */
            language?: string | null;
            /** @default null */
            name?: string | null;
            /** @default null */
            timezone?: string | null;
            user: string | number;
        };
        /** NewConnection */
        NewConnection: {
            /** @default [] */
            agent_ids?: string[];
            /** @default {} */
            agent_senders?: {
                [key: string]: (string | number)[];
            };
            /** @default false */
            allow_anonymous?: boolean;
            /** @default false */
            allow_bots?: boolean;
            /** @default false */
            allow_client_tools?: boolean;
            /** @default false */
            allow_external?: boolean;
            /** @default true */
            allow_threads?: boolean;
            /** @default true */
            allow_uploads?: boolean;
            /** @default [] */
            allowed_origins?: string[];
            /** @default null */
            allowed_senders?: (string | number)[] | null;
            /** @default 100 */
            anonymous_messages_per_address?: number;
            /** @default 500 */
            anonymous_messages_per_day?: number;
            /**
             * @description Ids only.
             * @default []
             */
            approvers?: (string | number)[];
            /** @default true */
            approvers_decide_shared?: boolean;
            /** @default [] */
            blocked_senders?: (string | number)[];
            /** @default null */
            business_account_id?: string | null;
            /** @default null */
            credentials?: components["schemas"]["Credentials"] | null;
            /** @default null */
            default_flow_id?: string | null;
            /** @default true */
            enabled?: boolean;
            /** @default [] */
            flow_ids?: string[];
            /** @default  */
            greeting?: string;
            /** @default 1000 */
            messages_per_day?: number;
            /** @default 60 */
            messages_per_minute?: number;
            /** @default null */
            name?: string | null;
            /** @default {} */
            notices?: {
                [key: string]: string;
            };
            /** @default null */
            opening_flow_id?: string | null;
            /** @description A built-in channel provider, or one that this server has added. */
            provider: string | ("slack" | "telegram" | "whatsapp" | "web");
            /** @default null */
            reopen_template?: components["schemas"]["MessageTemplate"] | null;
            /** @default false */
            show_progress_messages?: boolean;
            /** @default true */
            show_tool_activity?: boolean;
            /** @default [] */
            suggested_prompts?: string[];
            /** @default {} */
            tool_labels?: {
                [key: string]: string;
            };
            /** @default null */
            transcription_model_id?: string | null;
        };
        /**
         * NewConnectionCheck
         * @description A request to check whether a new chat connection could have `credentials`.
         */
        NewConnectionCheck: {
            /**
             * Credentials
             * @description The credentials that the connection's provider declares, by name.
             * @default {}
             */
            credentials?: {
                bot_token?: string | null;
                signing_secret?: string | null;
            } & {
                [key: string]: string | null;
            };
            /** @description A built-in channel provider, or one that this server has added. */
            provider: string | ("slack" | "telegram" | "whatsapp" | "web");
        };
        /** NewConnectLink */
        NewConnectLink: {
            /** @default null */
            app_id?: string | null;
            /** @default 1800 */
            expires_in?: number;
            /** @default null */
            installation_id?: string | null;
            /** @default null */
            name?: string | null;
            /** @default false */
            new_installation?: boolean;
            /** @default null */
            return_url?: string | null;
        };
        /** NewDataset */
        NewDataset: {
            /** @default [] */
            checks?: (components["schemas"]["ToolCalledCheck"] | components["schemas"]["ToolNotCalledCheck"] | components["schemas"]["TextCheck"] | components["schemas"]["SchemaCheck"] | components["schemas"]["CostCheck"] | components["schemas"]["TurnsCheck"] | components["schemas"]["DivergencesCheck"] | components["schemas"]["RubricCheck"])[];
            /** @default  */
            description?: string;
            name: string;
        };
        /** NewDocument */
        NewDocument: {
            external_id: string;
            /** @default null */
            file_id?: string | null;
            /** @default {} */
            metadata?: {
                [key: string]: string | number | boolean | (string | number | boolean)[];
            };
            /** @default false */
            owns_file?: boolean;
            /** @default 86400 */
            refresh_seconds?: number | null;
            /** @default null */
            text?: string | null;
            /** @default null */
            title?: string | null;
            /** @default null */
            url?: string | null;
        };
        /** NewEvaluation */
        NewEvaluation: {
            agent_id: string;
            /** @default null */
            agent_version?: number | null;
            /** @default null */
            baseline_id?: string | null;
            /** @default null */
            baseline_version?: number | null;
            /** @default null */
            budget?: components["schemas"]["EvaluationBudget"] | null;
            /** @default 4 */
            concurrency?: number;
            dataset_id: string;
            /** @default null */
            grader_model_id?: string | null;
            /** @default null */
            instructions?: string | null;
            /** @default null */
            model_id?: string | null;
            /** @default 1 */
            repetitions?: number;
            /** @default null */
            run_workspace_id?: string | null;
            /** @default 0 */
            tolerance?: number;
        };
        /** NewFeedback */
        NewFeedback: {
            /** @default null */
            comment?: string | null;
            /** @enum {unknown} */
            rating: "down" | "up";
            /** @default null */
            user?: string | null;
        };
        /** NewFlow */
        NewFlow: {
            definition: Record<string, unknown>;
            key: string;
            /** @default null */
            name?: string | null;
        };
        /** NewFlowCredential */
        NewFlowCredential: {
            /** @default Authorization */
            header?: string;
            origin: string;
            /** @default null */
            prefix?: string | null;
            secret: string;
        };
        /** NewFlowSession */
        NewFlowSession: {
            /** @default null */
            contact_id?: string | null;
            /** @default null */
            conversation_id?: string | null;
            /** @default {} */
            variables?: Record<string, unknown>;
        };
        /** NewGrant */
        NewGrant: {
            /** @default null */
            app_id?: string | null;
            /** @default [] */
            approval_required?: string[];
            /** @default null */
            installation_id?: string | null;
            /** @default [] */
            requester_confirms?: string[];
            tools: string[];
        };
        /** NewInstallation */
        NewInstallation: {
            app_id: string;
            /** @default null */
            name?: string | null;
            /** @default null */
            token?: string | null;
        };
        /** NewInvitation */
        NewInvitation: {
            email: string;
            /** @enum {unknown} */
            role: "admin" | "developer" | "operator" | "owner" | "viewer";
        };
        /** NewKnowledgeBase */
        NewKnowledgeBase: {
            /** @default true */
            available_to_shared_agents?: boolean;
            /** @default null */
            embedding_model_id?: string | null;
            name: string;
        };
        /** NewMemory */
        NewMemory: {
            text: string;
            user: string;
        };
        /** NewModel */
        NewModel: {
            connection_id: string;
            /** @default null */
            context_tokens?: number | null;
            /** @default null */
            input_types?: ("image" | "pdf")[] | null;
            /** @default null */
            max_output_tokens?: number | null;
            name: string;
            /** @default {} */
            options?: Record<string, unknown>;
            /** @default null */
            prices?: components["schemas"]["Prices"] | null;
        };
        /** NewModelConnection */
        NewModelConnection: {
            /** @default null */
            api_key?: string | null;
            /** @default null */
            base_url?: string | null;
            /** @default null */
            name?: string | null;
            /** @enum {unknown} */
            provider: "anthropic" | "openai" | "openai_compatible" | "openrouter";
        };
        /** NewNote */
        NewNote: {
            text: string;
        };
        /** NewOAuthClient */
        NewOAuthClient: {
            /** @default null */
            authorization_url?: string | null;
            /** @default null */
            client_auth?: ("client_secret_basic" | "client_secret_post" | "none") | null;
            client_id: string;
            /** @default null */
            client_secret?: string | null;
            /** @default null */
            issuer?: string | null;
            /** @default {} */
            parameters?: {
                [key: string]: string;
            };
            /** @default [] */
            scopes?: string[];
            /** @default null */
            token_url?: string | null;
        };
        /**
         * NewPreview
         * @description The whole conversation so far. Each request replays it from the start.
         */
        NewPreview: {
            /** @default {} */
            contact?: Record<string, unknown>;
            /** @default null */
            now?: string | null;
            /** @default [] */
            turns?: Record<string, unknown>[];
            /** @default {} */
            variables?: Record<string, unknown>;
        };
        /** NewQueue */
        NewQueue: {
            /** @default  */
            description?: string;
            name: string;
        };
        /** NewReplay */
        NewReplay: {
            /** @default null */
            agent_version?: number | null;
            /** @default null */
            instructions?: string | null;
            /** @default null */
            model_id?: string | null;
        };
        /** NewRun */
        NewRun: {
            /** @default null */
            agent_version?: number | null;
            /** @default false */
            client_tool_required?: boolean;
            /** @default 900 */
            client_tool_seconds?: number;
            /** @default [] */
            client_tools?: components["schemas"]["ClientTool"][];
            /** @default null */
            context?: Record<string, unknown> | null;
            /** @default [] */
            file_ids?: string[];
            /** @default [] */
            history?: components["schemas"]["EarlierMessage"][];
            input: string;
            /**
             * @default continue
             * @enum {unknown}
             */
            on_client_timeout?: "cancel" | "continue";
            /** @default null */
            output_retries?: number | null;
            /** @default null */
            output_schema?: Record<string, unknown> | null;
            /** @default null */
            session_id?: string | null;
            /** @default null */
            user?: string | null;
        };
        /** NewSavedReply */
        NewSavedReply: {
            name: string;
            text: string;
        };
        /** NewSchedule */
        NewSchedule: {
            /** @default null */
            agent_id?: string | null;
            /** @default null */
            contact_id?: string | null;
            /** @default null */
            context?: Record<string, unknown> | null;
            /** @default null */
            conversation_id?: string | null;
            /** @default null */
            cron?: string | null;
            /** @default true */
            enabled?: boolean;
            /** @default null */
            flow_id?: string | null;
            /** @default null */
            input?: string | null;
            /**
             * @default run_once
             * @enum {unknown}
             */
            missed?: "run_once" | "skip";
            /** @default null */
            name?: string | null;
            /**
             * @default skip
             * @enum {unknown}
             */
            overlap?: "allow" | "skip";
            /** @default null */
            run_at?: string | null;
            /** @default null */
            session_id?: string | null;
            /** @default UTC */
            timezone?: string;
            /** @default null */
            user?: string | null;
            /** @default null */
            variables?: Record<string, unknown> | null;
        };
        /** NewSegment */
        NewSegment: {
            condition: string;
            name: string;
        };
        /** NewTestBroadcast */
        NewTestBroadcast: {
            connection_id: string;
            contact_id: string;
            /** @default [] */
            file_ids?: string[];
            /** @default null */
            flow_id?: string | null;
            /**
             * @default markdown
             * @enum {unknown}
             */
            format?: "markdown" | "plain";
            /** @default null */
            media?: components["schemas"]["Media"] | null;
            /** @default null */
            template?: components["schemas"]["MessageTemplate"] | null;
            /** @default null */
            text?: string | {
                [key: string]: string;
            } | null;
        };
        /** NewVisitor */
        NewVisitor: {
            /** @default  */
            language?: string;
            /** @default  */
            timezone?: string;
        };
        /** NewWebhook */
        NewWebhook: {
            /** @default  */
            description?: string;
            events: string[];
            url: string;
        };
        /** NewWorkspace */
        NewWorkspace: {
            /** @default null */
            external_id?: string | null;
            name: string;
        };
        /** NextClaim */
        NextClaim: {
            /** @default null */
            queue?: string | null;
        };
        /**
         * NodeAnalytics
         * @description Visits to one node. `entries` is the sum of `completions`, `waiting` and `drop_offs`.
         */
        NodeAnalytics: {
            /** @default 0 */
            completions: number;
            /** @default 0 */
            drop_offs: number;
            /** @default 0 */
            entries: number;
            /** @default {} */
            handles: {
                [key: string]: number;
            };
            /** @default 0 */
            waiting: number;
        };
        /**
         * NodeType
         * @description A version of a node type, with the form of its config.
         */
        NodeType: {
            category: string;
            description: string;
            fields: components["schemas"]["FormField"][];
            handle_labels: {
                [key: string]: string;
            };
            initial_config: Record<string, unknown>;
            title: string;
            type: string;
            version: number;
        };
        /**
         * Note
         * @description An internal note. It is stored apart from the transcript, which contacts and models read.
         */
        Note: {
            author_id: string;
            conversation_id: string;
            created_at: string;
            id: string;
            text: string;
        };
        /**
         * OAuthClient
         * @description A client registration at one authorization server. Its secret is stored separately.
         */
        OAuthClient: {
            authorization_url: string;
            /** @enum {unknown} */
            client_auth: "client_secret_basic" | "client_secret_post" | "none";
            client_id: string;
            issuer: string | null;
            /** @default {} */
            parameters: {
                [key: string]: string;
            };
            /** @default false */
            registered: boolean;
            /** @default [] */
            scopes: string[];
            /** @default false */
            sends_iss: boolean;
            token_url: string;
        };
        /** Organization */
        Organization: {
            created_at: string;
            id: string;
            name: string;
        };
        /** OrganizationChange */
        OrganizationChange: {
            name: string;
        };
        /** Page[Agent] */
        Page_Agent_: {
            data: components["schemas"]["Agent"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ApiKey] */
        Page_ApiKey_: {
            data: components["schemas"]["ApiKey"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[App] */
        Page_App_: {
            data: components["schemas"]["App"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[AppOperation] */
        Page_AppOperation_: {
            data: components["schemas"]["AppOperation"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[AuditEntry] */
        Page_AuditEntry_: {
            data: components["schemas"]["AuditEntry"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[AvailableModel] */
        Page_AvailableModel_: {
            data: components["schemas"]["AvailableModel"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Broadcast] */
        Page_Broadcast_: {
            data: components["schemas"]["Broadcast"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[BroadcastRecipient] */
        Page_BroadcastRecipient_: {
            data: components["schemas"]["BroadcastRecipient"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Case] */
        Page_Case_: {
            data: components["schemas"]["Case"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ChannelApp] */
        Page_ChannelApp_: {
            data: components["schemas"]["ChannelApp"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ChannelProviderSpec] */
        Page_ChannelProviderSpec_: {
            data: components["schemas"]["ChannelProviderSpec"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ChannelTeam] */
        Page_ChannelTeam_: {
            data: components["schemas"]["ChannelTeam"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ChatMessage] */
        Page_ChatMessage_: {
            data: components["schemas"]["zupflow.core.conversations.ChatMessage"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ChatThread] */
        Page_ChatThread_: {
            data: components["schemas"]["ChatThread"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Chunk] */
        Page_Chunk_: {
            data: components["schemas"]["Chunk"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Connection] */
        Page_Connection_: {
            data: components["schemas"]["Connection"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ConnectionWarning] */
        Page_ConnectionWarning_: {
            data: components["schemas"]["ConnectionWarning"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ConnectLink] */
        Page_ConnectLink_: {
            data: components["schemas"]["ConnectLink"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Contact] */
        Page_Contact_: {
            data: components["schemas"]["Contact"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Conversation] */
        Page_Conversation_: {
            data: components["schemas"]["Conversation"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Dataset] */
        Page_Dataset_: {
            data: components["schemas"]["Dataset"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[DeadJob] */
        Page_DeadJob_: {
            data: components["schemas"]["DeadJob"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Delivery] */
        Page_Delivery_: {
            data: components["schemas"]["Delivery"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Document] */
        Page_Document_: {
            data: components["schemas"]["Document"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Evaluation] */
        Page_Evaluation_: {
            data: components["schemas"]["Evaluation"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[EvaluationResult] */
        Page_EvaluationResult_: {
            data: components["schemas"]["EvaluationResult"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Event] */
        Page_Event_: {
            data: components["schemas"]["Event"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Export] */
        Page_Export_: {
            data: components["schemas"]["Export"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Feedback] */
        Page_Feedback_: {
            data: components["schemas"]["Feedback"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[File] */
        Page_File_: {
            data: components["schemas"]["File"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Flow] */
        Page_Flow_: {
            data: components["schemas"]["Flow"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[FlowAnswers] */
        Page_FlowAnswers_: {
            data: components["schemas"]["FlowAnswers"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[FlowSession] */
        Page_FlowSession_: {
            data: components["schemas"]["FlowSession"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[FlowTestResult] */
        Page_FlowTestResult_: {
            data: components["schemas"]["FlowTestResult"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Grant] */
        Page_Grant_: {
            data: components["schemas"]["Grant"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Holdup] */
        Page_Holdup_: {
            data: components["schemas"]["Holdup"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[InboxEntry] */
        Page_InboxEntry_: {
            data: components["schemas"]["InboxEntry"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Installation] */
        Page_Installation_: {
            data: components["schemas"]["Installation"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Invitation] */
        Page_Invitation_: {
            data: components["schemas"]["Invitation"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[KnowledgeBase] */
        Page_KnowledgeBase_: {
            data: components["schemas"]["KnowledgeBase"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Member] */
        Page_Member_: {
            data: components["schemas"]["Member"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Memory] */
        Page_Memory_: {
            data: components["schemas"]["Memory"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Model] */
        Page_Model_: {
            data: components["schemas"]["Model"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ModelConnection] */
        Page_ModelConnection_: {
            data: components["schemas"]["ModelConnection"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[NodeType] */
        Page_NodeType_: {
            data: components["schemas"]["NodeType"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Note] */
        Page_Note_: {
            data: components["schemas"]["Note"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Pause] */
        Page_Pause_: {
            data: components["schemas"]["Pause"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[PendingHandoff] */
        Page_PendingHandoff_: {
            data: components["schemas"]["PendingHandoff"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Queue] */
        Page_Queue_: {
            data: components["schemas"]["Queue"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Run] */
        Page_Run_: {
            data: components["schemas"]["Run"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[SavedReply] */
        Page_SavedReply_: {
            data: components["schemas"]["SavedReply"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Schedule] */
        Page_Schedule_: {
            data: components["schemas"]["Schedule"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Segment] */
        Page_Segment_: {
            data: components["schemas"]["Segment"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[ShownMessage] */
        Page_ShownMessage_: {
            data: components["schemas"]["ShownMessage"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Step] */
        Page_Step_: {
            data: components["schemas"]["Step"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[TemplateDefinition] */
        Page_TemplateDefinition_: {
            data: components["schemas"]["TemplateDefinition"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Tool] */
        Page_Tool_: {
            data: components["schemas"]["Tool"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[UsageRow] */
        Page_UsageRow_: {
            data: components["schemas"]["UsageRow"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[VersionResults] */
        Page_VersionResults_: {
            data: components["schemas"]["VersionResults"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[VersionSummary] */
        Page_VersionSummary_: {
            data: components["schemas"]["VersionSummary"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Webhook] */
        Page_Webhook_: {
            data: components["schemas"]["Webhook"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** Page[Workspace] */
        Page_Workspace_: {
            data: components["schemas"]["Workspace"][];
            /** @default null */
            next_cursor: string | null;
        };
        /** PageQuery */
        PageQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
        };
        /**
         * Passage
         * @description A chunk that a search found.
         */
        Passage: {
            document_id: string;
            external_id: string;
            heading: string | null;
            knowledge_base_id: string;
            metadata: {
                [key: string]: string | number | boolean | (string | number | boolean)[];
            };
            page: number | null;
            score: number;
            text: string;
            title: string;
            url: string | null;
        };
        /** Pause */
        Pause: {
            app_id: string | null;
            paused_at: string;
            paused_by: string;
            workspace_id: string | null;
        };
        /** PendingApproval */
        PendingApproval: {
            app: string;
            arguments: Record<string, unknown>;
            call_id: string;
            /** @default null */
            descendant_run_id: string | null;
            expires_at: string;
            reason: string;
            requester_confirms: boolean;
            rule: string;
            tool: string;
        };
        /**
         * PendingHandoff
         * @description A flow session that waits for an operator to hand it back.
         */
        PendingHandoff: {
            flow_id: string;
            note: string;
            outcomes: string[];
            session_id: string;
        };
        /**
         * PendingToolCall
         * @description A call of a client tool, whose result the caller must return before `expires_at`.
         */
        PendingToolCall: {
            arguments: Record<string, unknown>;
            call_id: string;
            expires_at: string;
            tool: string;
        };
        /** Preview */
        Preview: {
            lines: components["schemas"]["Line"][];
            node: string;
            pending: Record<string, unknown> | null;
            session: components["schemas"]["FlowSession"];
            steps: components["schemas"]["Step"][];
            test_steps: Record<string, unknown>[];
        };
        /**
         * Prices
         * @description USD per million tokens. `cached_input` defaults to `input`, and `cache_write` to 1.25x.
         */
        Prices: {
            /** @default null */
            cache_write?: string | null;
            /** @default null */
            cached_input?: string | null;
            input: string;
            output: string;
        };
        /**
         * Problem
         * @description A node's error, which templates can read as `system.error`.
         */
        Problem: {
            code: string;
            message: string;
        };
        /** Queue */
        Queue: {
            created_at: string;
            description: string;
            id: string;
            name: string;
        };
        /** QueueChange */
        QueueChange: {
            description?: string;
        };
        /**
         * Recent
         * @description The message counters for a contact's rate limits.
         */
        Recent: {
            /** @default 0 */
            day_began: number;
            /** @default 0 */
            in_day: number;
            /** @default 0 */
            in_minute: number;
            /** @default 0 */
            minute_began: number;
            /** @default false */
            warned: boolean;
        };
        /** RecipientQuery */
        RecipientQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            status: ("cancelled" | "failed" | "pending" | "sending" | "sent" | "skipped" | "unknown") | null;
        };
        /**
         * RecordedCall
         * @description The result of one call with exactly `arguments` or, without them, of every call of `tool`.
         */
        RecordedCall: {
            /** @default null */
            app?: string | null;
            /** @default null */
            arguments?: Record<string, unknown> | null;
            /** @default [] */
            files?: components["schemas"]["FileReference"][];
            /** @default false */
            is_error?: boolean;
            /** @default [] */
            passages?: components["schemas"]["Citation"][];
            /** @default  */
            result?: unknown;
            tool: string;
        };
        /** RequestMessage */
        RequestMessage: {
            content: string;
            /** @default false */
            is_error?: boolean;
            /** @enum {unknown} */
            role: "assistant" | "tool" | "user";
            /** @default null */
            tool_call_id?: string | null;
            /** @default [] */
            tool_calls?: components["schemas"]["RequestToolCall"][];
        };
        /** RequestToolCall */
        RequestToolCall: {
            arguments: Record<string, unknown>;
            id: string;
            name: string;
        };
        /**
         * ResultCounts
         * @description The results of the repetitions of one case.
         */
        ResultCounts: {
            /** @default 0 */
            error: number;
            /** @default 0 */
            failed: number;
            /** @default 0 */
            passed: number;
            /** @default 0 */
            running: number;
        };
        /** ResultQuery */
        ResultQuery: {
            /** @default null */
            case_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
            /** @default null */
            status: ("error" | "failed" | "passed" | "running") | null;
            /** @default null */
            variant: ("baseline" | "candidate") | null;
        };
        resume_mcp_call_in_workspace_query: {
            /** @default null */
            user?: string | null;
        };
        retry_run_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        /** Rollback */
        Rollback: {
            version: number;
        };
        /**
         * Rollout
         * @description `percent` of an agent's sessions run `version` in place of the live version.
         */
        Rollout: {
            percent: number;
            version: number;
        };
        /** RolloutChange */
        RolloutChange: {
            percent: number;
            /** @default null */
            version?: number | null;
        };
        /** RubricCheck */
        RubricCheck: {
            /** @default 4 */
            min_score?: number;
            rubric: string;
            /** @enum {unknown} */
            type: "rubric";
        };
        /**
         * Rule
         * @description Tightens a tool's level for some arguments, as with `amount > 50`.
         */
        Rule: {
            /**
             * @default approve
             * @enum {unknown}
             */
            level?: "approve" | "deny";
            /** @default null */
            reason?: string | null;
            tool: string;
            when: string;
        };
        /**
         * RuleWarning
         * @description Why a saved rule cannot work as written.
         */
        RuleWarning: {
            field: string;
            index: number;
            message: string;
        };
        /** Run */
        Run: {
            agent_id: string;
            agent_version: number;
            /** @default false */
            cancel_requested: boolean;
            /** @default [] */
            citations: components["schemas"]["Citation"][];
            /** @default null */
            context: Record<string, unknown> | null;
            /** @default null */
            conversation_id: string | null;
            created_at: string;
            /** @default null */
            delay: components["schemas"]["Delay"] | null;
            /** @default 0 */
            descendant_turns: number;
            /** @default null */
            descendant_usage: components["schemas"]["Usage"] | null;
            /** @default [] */
            divergences: components["schemas"]["Divergence"][];
            /** @default null */
            ended_at: string | null;
            /** @default null */
            error: components["schemas"]["RunError"] | null;
            /** @default null */
            evaluation_id: string | null;
            /** @default [] */
            handoffs: components["schemas"]["Handoff"][];
            id: string;
            /** @default 0 */
            last_sequence: number;
            /** @default null */
            output: string | null;
            /** @default null */
            output_json: unknown;
            /** @default null */
            parent_run_id: string | null;
            /** @default [] */
            pending_approvals: components["schemas"]["PendingApproval"][];
            /** @default [] */
            pending_tool_calls: components["schemas"]["PendingToolCall"][];
            /** @default null */
            replay_of: string | null;
            /** @default null */
            retried_as: string | null;
            /** @default null */
            retry_of: string | null;
            /** @default null */
            root_run_id: string | null;
            /** @default null */
            session_id: string | null;
            /** @default null */
            started_at: string | null;
            /**
             * @default queued
             * @enum {unknown}
             */
            status: "cancelled" | "completed" | "failed" | "queued" | "running" | "waiting_for_approval" | "waiting_for_client";
            /** @default null */
            stop_reason: ("end" | "length" | "refusal") | null;
            summary: string;
            /** @default null */
            trace: components["schemas"]["TraceContext"] | null;
            /** @default 0 */
            turns: number;
            /**
             * @default {
             *       "input_tokens": 0,
             *       "output_tokens": 0,
             *       "cached_tokens": 0,
             *       "cache_write_tokens": 0,
             *       "cost": null
             *     }
             */
            usage: components["schemas"]["Usage"];
            /** @default null */
            user: string | null;
            /** @default [] */
            warnings: components["schemas"]["RunWarning"][];
            workspace_id: string;
        };
        run_ag_ui_thread_in_workspace_query: {
            /**
             * @description The run's `context`, as a JSON object.
             * @default
             */
            context?: string;
            /** @default null */
            user?: string | null;
        };
        /** RunError */
        RunError: {
            code: string;
            message: string;
        };
        /** RunQuery */
        RunQuery: {
            /** @default null */
            agent_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default null */
            feedback: ("down" | "up") | null;
            /** @default 50 */
            limit: number;
            /** @default null */
            parent_run_id: string | null;
            /** @default  */
            q: string;
            /** @default null */
            replay_of: string | null;
            /** @default null */
            root_run_id: string | null;
            /** @default null */
            scan_limit: number | null;
            /** @default null */
            session_id: string | null;
            /** @default null */
            status: ("cancelled" | "completed" | "failed" | "queued" | "running" | "waiting_for_approval" | "waiting_for_client") | null;
            /** @default false */
            top_level: boolean;
            /** @default null */
            user: string | null;
        };
        /**
         * RunWarning
         * @description Granted tools of one app that were unavailable when the run started.
         */
        RunWarning: {
            app: string;
            app_id: string;
            /** @enum {unknown} */
            code: "app_not_installed" | "app_not_listed" | "tool_denied" | "tool_not_found";
            message: string;
            tools: string[];
        };
        /** SavedReply */
        SavedReply: {
            created_at: string;
            id: string;
            name: string;
            text: string;
        };
        /** SavedReplyChange */
        SavedReplyChange: {
            name?: string;
            text?: string;
        };
        /** Schedule */
        Schedule: {
            agent_id: string | null;
            contact_id: string | null;
            context: Record<string, unknown> | null;
            conversation_id: string | null;
            created_at: string;
            cron: string | null;
            /** @default null */
            disabled_reason: string | null;
            enabled: boolean;
            flow_id: string | null;
            id: string;
            input: string | null;
            /** @default null */
            last_flow_session_id: string | null;
            /** @default null */
            last_run_id: string | null;
            /** @default null */
            last_tick: components["schemas"]["Tick"] | null;
            /** @enum {unknown} */
            missed: "run_once" | "skip";
            name: string | null;
            /** @default null */
            next_tick_at: string | null;
            /** @enum {unknown} */
            overlap: "allow" | "skip";
            /** @default null */
            run_at: string | null;
            session_id: string | null;
            timezone: string;
            user: string | null;
            variables: Record<string, unknown> | null;
            workspace_id: string;
        };
        /** ScheduleChange */
        ScheduleChange: {
            context?: Record<string, unknown> | null;
            cron?: string | null;
            enabled?: boolean;
            input?: string;
            /** @enum {unknown} */
            missed?: "run_once" | "skip";
            name?: string | null;
            /** @enum {unknown} */
            overlap?: "allow" | "skip";
            run_at?: string | null;
            session_id?: string | null;
            timezone?: string;
            user?: string | null;
            variables?: Record<string, unknown> | null;
        };
        /** SchemaCheck */
        SchemaCheck: {
            schema: Record<string, unknown>;
            /** @enum {unknown} */
            type: "schema";
        };
        search_audit_in_organization_query: {
            /** @default null */
            action?: string | null;
            /** @default null */
            actor?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            scan_limit?: number | null;
            /** @default null */
            target?: string | null;
            /** @default null */
            workspace_id?: string | null;
        };
        search_audit_in_workspace_query: {
            /** @default null */
            action?: string | null;
            /** @default null */
            actor?: string | null;
            /** @default null */
            cursor?: string | null;
            /** @default 50 */
            limit?: number;
            /** @default  */
            q?: string;
            /** @default null */
            scan_limit?: number | null;
            /** @default null */
            target?: string | null;
            /** @default null */
            workspace_id?: string | null;
        };
        /** SearchRequest */
        SearchRequest: {
            /** @default {} */
            filter?: {
                [key: string]: string | number | boolean | (string | number | boolean)[];
            };
            /** @default 10 */
            limit?: number;
            query: string;
        };
        /** SearchResults */
        SearchResults: {
            data: components["schemas"]["Passage"][];
            /** @enum {unknown} */
            mode: "hybrid" | "keyword";
            warnings: string[];
        };
        /**
         * SecretCheck
         * @description A request to compare `secret` with the stored secret `name`.
         */
        SecretCheck: {
            /** @description A model connection's or installation's id, a connection's id with /token or /secret, a connection's or flow's id with / and a credential's name, or the name of an app's OAuth client's secret. */
            name: string;
            secret: string;
        };
        /** SecretRotation */
        SecretRotation: {
            /** @default 86400 */
            overlap_seconds?: number;
        };
        /** Segment */
        Segment: {
            condition: string;
            created_at: string;
            id: string;
            name: string;
        };
        /** SegmentChange */
        SegmentChange: {
            condition?: string;
            name?: string;
        };
        /**
         * SegmentCount
         * @description The result of evaluating a condition for every contact.
         */
        SegmentCount: {
            /** @default 0 */
            count: number;
            /** @default 0 */
            total: number;
            /** @default 0 */
            unevaluated: number;
            /** @default null */
            unevaluated_reason: string | null;
        };
        /** SegmentCountQuery */
        SegmentCountQuery: {
            /** @default null */
            connection_id: string | null;
        };
        /** ShownMessage */
        ShownMessage: {
            /** @default null */
            approval?: string | null;
            /** @default [] */
            buttons?: components["schemas"]["Button"][];
            created_at: string;
            /** @default [] */
            files?: components["schemas"]["FileReference"][];
            /**
             * @default markdown
             * @enum {unknown}
             */
            format?: "markdown" | "plain";
            id: string;
            /** @default null */
            input_kind?: string | null;
            /** @default null */
            key?: string | null;
            /** @default null */
            media?: components["schemas"]["Media"] | null;
            /** @default null */
            rating?: ("down" | "up") | null;
            /** @enum {unknown} */
            role: "agent" | "person" | "system" | "visitor";
            /** @default null */
            run_id?: string | null;
            /** @default false */
            skipped?: boolean;
            text: string;
        };
        /**
         * Source
         * @description One flow's definition, with its references as resolved at publication.
         */
        Source: {
            /** @default {} */
            agents: {
                [key: string]: string;
            };
            definition: Record<string, unknown>;
            flow_id: string;
            key: string;
            /** @default {} */
            knowledge_bases: {
                [key: string]: string;
            };
            /** @default {} */
            models: {
                [key: string]: string;
            };
            /** @default [] */
            subflows: string[];
            version: number;
        };
        /**
         * Step
         * @description An entry of the step log.
         */
        Step: {
            at: string;
            /** @default {} */
            changes?: Record<string, unknown>;
            flow: string;
            node: string;
            /** @default  */
            note?: string;
            number: number;
            result: string;
            type: string;
        };
        /** StepQuery */
        StepQuery: {
            /** @default 0 */
            cursor: number;
            /** @default 200 */
            limit: number;
        };
        /** StreamQuery */
        StreamQuery: {
            /** @default null */
            after: string | null;
            /** @default null */
            thread: string | null;
        };
        /** SubAgent */
        SubAgent: {
            agent_id: string;
            /** @default  */
            description?: string;
            /**
             * @default call
             * @enum {unknown}
             */
            mode?: "call" | "handoff";
            name: string;
        };
        submit_tool_result_in_workspace_query: {
            /** @default 0 */
            wait?: number;
        };
        /**
         * TemplateDefinition
         * @description One language of a template, as the provider stores it.
         */
        TemplateDefinition: {
            /** @default [] */
            button_parameters: number[];
            category: string;
            /** @default null */
            header_media_kind: string | null;
            /** @default [] */
            header_parameters: string[];
            language: string;
            name: string;
            /** @default [] */
            parameters: string[];
            status: string;
            text: string;
        };
        /**
         * TemplateHeaderMedia
         * @description The file in a template's header. The provider fetches `url`.
         */
        TemplateHeaderMedia: {
            /** @enum {unknown} */
            kind: "document" | "image" | "video";
            url: string;
        };
        /** TextCheck */
        TextCheck: {
            /** @default null */
            contains?: string | null;
            /** @default null */
            equals?: string | null;
            /** @default null */
            matches?: string | null;
            /** @default null */
            not_contains?: string | null;
            /** @enum {unknown} */
            type: "text";
        };
        /** ThreadListQuery */
        ThreadListQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 20 */
            limit: number;
        };
        /**
         * ThreadQuery
         * @description `thread` is the client's name for one of the visitor's conversations. Null is the first.
         */
        ThreadQuery: {
            /** @default null */
            thread: string | null;
        };
        /** Tick */
        Tick: {
            due_at: string;
            /** @default null */
            error: string | null;
            /** @enum {unknown} */
            outcome: "missed" | "overlapped" | "refused" | "started";
        };
        /**
         * Tool
         * @description One definition of a tool, with the organization's policy for it.
         */
        Tool: {
            annotations: Record<string, unknown>;
            description: string;
            hash: string;
            input_schema: Record<string, unknown>;
            /** @enum {unknown} */
            level: "allow" | "approve" | "deny";
            name: string;
            output_schema: Record<string, unknown> | null;
            repeatable: boolean;
            /** @enum {unknown} */
            status: "active" | "changed";
        };
        /**
         * ToolActivity
         * @description A tool call in flight.
         */
        ToolActivity: {
            call_id: string;
            label: string;
            /** @default null */
            message?: string | null;
            /** @default null */
            progress?: number | null;
        };
        /** ToolCalledCheck */
        ToolCalledCheck: {
            /** @default null */
            app?: string | null;
            /** @default {} */
            arguments?: Record<string, unknown>;
            /** @default null */
            times?: number | null;
            tool: string;
            /** @enum {unknown} */
            type: "tool_called";
        };
        /** ToolLevelsChange */
        ToolLevelsChange: {
            /** @default {} */
            levels?: {
                [key: string]: "allow" | "approve" | "deny";
            };
            /** @default null */
            repeatable?: string[] | null;
            /** @default null */
            rules?: components["schemas"]["Rule"][] | null;
        };
        /** ToolNotCalledCheck */
        ToolNotCalledCheck: {
            /** @default null */
            app?: string | null;
            /** @default {} */
            arguments?: Record<string, unknown>;
            tool: string;
            /** @enum {unknown} */
            type: "tool_not_called";
        };
        /**
         * ToolPolicy
         * @description An organization's levels and rules for one app's tools.
         */
        ToolPolicy: {
            /** @default {} */
            levels: {
                [key: string]: "allow" | "approve" | "deny";
            };
            /** @default [] */
            repeatable: string[];
            /** @default [] */
            rules: components["schemas"]["Rule"][];
            /** @default [] */
            warnings: components["schemas"]["RuleWarning"][];
        };
        /** ToolReview */
        ToolReview: {
            hash: string;
        };
        /**
         * ToolSpec
         * @description A tool as offered to the model. `parameters` is a JSON Schema.
         */
        ToolSpec: {
            description: string;
            name: string;
            parameters: Record<string, unknown>;
        };
        /**
         * TraceContext
         * @description The position of a run in a distributed trace.
         */
        TraceContext: {
            /** @default false */
            exported: boolean;
            /** @default null */
            parent_span_id: string | null;
            /** @default true */
            sampled: boolean;
            trace_id: string;
        };
        /** TranscriptQuery */
        TranscriptQuery: {
            /** @default null */
            cursor: string | null;
            /** @default 50 */
            limit: number;
            /**
             * @default oldest
             * @enum {unknown}
             */
            order: "newest" | "oldest";
            /** @default  */
            q: string;
        };
        /**
         * TurnRequest
         * @description What a model was sent in one turn, before it was encoded in its provider's format.
         */
        TurnRequest: {
            compaction: Record<string, unknown> | null;
            context: string;
            exact: boolean;
            instructions: string;
            messages: components["schemas"]["RequestMessage"][];
            model: string;
            note: string | null;
            output_schema: Record<string, unknown> | null;
            summary: string | null;
            tools: components["schemas"]["ToolSpec"][];
            turn: number;
        };
        /** TurnsCheck */
        TurnsCheck: {
            max: number;
            /** @enum {unknown} */
            type: "turns";
        };
        upload_file_in_organization_query: {
            name: string;
            /** @default null */
            user?: string | null;
        };
        upload_file_in_workspace_query: {
            name: string;
            /** @default null */
            user?: string | null;
        };
        /**
         * UrlCheck
         * @description A request to check whether the outbound rules allow `url`.
         */
        UrlCheck: {
            url: string;
        };
        /** Usage */
        Usage: {
            /** @default 0 */
            cache_write_tokens: number;
            /** @default 0 */
            cached_tokens: number;
            /** @default null */
            cost: string | null;
            /** @default 0 */
            input_tokens: number;
            /** @default 0 */
            output_tokens: number;
        };
        /** UsageFilter */
        UsageFilter: {
            /** @default null */
            agent_id: string | null;
            /** @default null */
            group_by: ("agent" | "day" | "model" | "user" | "workspace") | null;
            /** @default null */
            model: string | null;
            /** @default null */
            since: string | null;
            /** @default null */
            until: string | null;
            /** @default null */
            user: string | null;
        };
        /** UsageQuery */
        UsageQuery: {
            /** @default null */
            agent_id: string | null;
            /** @default null */
            cursor: string | null;
            /** @default null */
            group_by: ("agent" | "day" | "model" | "user" | "workspace") | null;
            /** @default 50 */
            limit: number;
            /** @default null */
            model: string | null;
            /** @default  */
            q: string;
            /** @default null */
            since: string | null;
            /** @default null */
            until: string | null;
            /** @default null */
            user: string | null;
        };
        /**
         * UsageRow
         * @description Totals for a day, workspace, agent and model. With `group_by`, the other keys are null.
         */
        UsageRow: {
            /** @default null */
            agent_id: string | null;
            cached_tokens: number;
            /** @default null */
            cost: string | null;
            /** @default null */
            day: string | null;
            input_tokens: number;
            /** @default null */
            model: string | null;
            output_tokens: number;
            turns: number;
            /** @default 0 */
            unpriced_turns: number;
            /** @default null */
            user: string | null;
            /** @default null */
            workspace_id: string | null;
        };
        /**
         * Verdict
         * @description The result of a check. `reason` explains a failure, and `field` names its cause.
         */
        Verdict: {
            /** @default null */
            field: string | null;
            ok: boolean;
            /** @default null */
            reason: string | null;
        };
        /**
         * VersionResults
         * @description The totals of the ended runs of one agent version. Replays are not counted.
         */
        VersionResults: {
            cancelled: number;
            completed: number;
            cost: string | null;
            failed: number;
            feedback_down: number;
            feedback_up: number;
            runs: number;
            seconds: number;
            tokens: number;
            version: number;
        };
        /** VersionSummary */
        VersionSummary: {
            created_at: string;
            version: number;
        };
        /**
         * VisitorFeedback
         * @description A web chat visitor's rating of a reply. A null `rating` withdraws an earlier one.
         */
        VisitorFeedback: {
            /** @default null */
            comment?: string | null;
            message_id: string;
            rating: ("down" | "up") | null;
        };
        /** VisitorOpening */
        VisitorOpening: {
            key: string;
        };
        /** VisitorPress */
        VisitorPress: {
            key: string;
            message_id: string;
            value: string;
        };
        /** VisitorText */
        VisitorText: {
            /** @default [] */
            client_tools?: components["schemas"]["ClientTool"][];
            /** @default [] */
            file_ids?: string[];
            key: string;
            /** @default null */
            location?: components["schemas"]["Location"] | null;
            /** @default  */
            text?: string;
        };
        /** VisitorUploadQuery */
        VisitorUploadQuery: {
            name: string;
            /** @default null */
            thread: string | null;
        };
        /** WaitQuery */
        WaitQuery: {
            /** @default 0 */
            wait: number;
        };
        /** Webhook */
        Webhook: {
            created_at: string;
            description: string;
            /** @default null */
            disabled_reason: string | null;
            /** @default true */
            enabled: boolean;
            /** @default null */
            error: string | null;
            events: string[];
            /** @default null */
            failing_since: string | null;
            id: string;
            /** @default null */
            resting_until: string | null;
            secret_id: string;
            url: string;
        };
        /** WebhookChange */
        WebhookChange: {
            description?: string;
            enabled?: boolean;
            events?: string[];
            url?: string;
        };
        /**
         * WebhookEnvelope
         * @description The body of a delivery.
         */
        WebhookEnvelope: {
            data: Record<string, unknown>;
            environment: string;
            id: string;
            organization_id: string;
            timestamp: string;
            type: string;
            workspace_id: string | null;
        };
        /** WebhookWithSecret */
        WebhookWithSecret: {
            created_at: string;
            description: string;
            /** @default null */
            disabled_reason: string | null;
            /** @default true */
            enabled: boolean;
            /** @default null */
            error: string | null;
            events: string[];
            /** @default null */
            failing_since: string | null;
            id: string;
            /** @default null */
            resting_until: string | null;
            secret: string | null;
            secret_id: string;
            url: string;
        };
        /** Workspace */
        Workspace: {
            created_at: string;
            /** @enum {unknown} */
            environment: "production" | "sandbox";
            external_id: string | null;
            id: string;
            name: string;
            organization_id: string;
        };
        /** WorkspaceChange */
        WorkspaceChange: {
            external_id?: string | null;
            name?: string;
        };
        /** WorkspaceQuery */
        WorkspaceQuery: {
            /** @default null */
            cursor: string | null;
            /** @default null */
            external_id: string | null;
            /** @default 50 */
            limit: number;
            /** @default  */
            q: string;
        };
        /** ChatMessage */
        "zupflow.core.chat_completions.ChatMessage": {
            /** @default null */
            content?: string | components["schemas"]["ChatPart"][] | null;
            /** @default null */
            refusal?: string | null;
            /** @enum {unknown} */
            role: "assistant" | "developer" | "function" | "system" | "tool" | "user";
            /** @default null */
            tool_call_id?: string | null;
            /** @default null */
            tool_calls?: components["schemas"]["ChatToolCall"][] | null;
        };
        /**
         * ChatMessage
         * @description A message in a transcript. Ids increase in transcript order.
         */
        "zupflow.core.conversations.ChatMessage": {
            /** @default null */
            approver: string | null;
            /** @default null */
            broadcast_id: string | null;
            /** @default [] */
            buttons: components["schemas"]["Button"][];
            contact_id: string;
            conversation_id: string;
            created_at: string;
            /** @default null */
            external_id: string | null;
            /** @default [] */
            files: components["schemas"]["FileReference"][];
            /** @default null */
            format: ("markdown" | "plain") | null;
            /** @default null */
            held_until: string | null;
            id: string;
            /** @default null */
            input_kind: string | null;
            /** @default null */
            media: components["schemas"]["Media"] | null;
            /** @default null */
            reason: string | null;
            /** @enum {unknown} */
            role: "agent" | "contact" | "flow" | "person" | "system";
            /** @default null */
            run_id: string | null;
            /** @enum {unknown} */
            status: "accepted" | "delivered" | "failed" | "held" | "ignored" | "pending" | "read" | "refused" | "sent";
            /** @default null */
            template: components["schemas"]["MessageTemplate"] | null;
            text: string;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
export type Schemas = components["schemas"];
