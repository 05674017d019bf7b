"""The kinds of block that the vendors' SDKs define. A reply with a block of any other kind is withheld."""

ANTHROPIC_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
ANTHROPIC_RESULTS = (
    *("web_search_tool_result", "web_fetch_tool_result", "advisor_tool_result", "tool_search_tool_result"),
    *("code_execution_tool_result", "bash_code_execution_tool_result", "mcp_tool_result"),
    "text_editor_code_execution_tool_result",
)
ANTHROPIC_REASONING = ("thinking", "redacted_thinking")
ANTHROPIC_NOTICES = ("container_upload", "fallback", "mcp_tool_listing", "compaction")
ANTHROPIC = (*ANTHROPIC_CALLS, *ANTHROPIC_RESULTS, *ANTHROPIC_REASONING, *ANTHROPIC_NOTICES)

RESPONSES_CALLS = (
    *("function_call", "custom_tool_call", "computer_call", "apply_patch_call", "shell_call", "program"),
    *("local_shell_call", "mcp_call", "mcp_approval_request", "web_search_call", "file_search_call"),
    *("code_interpreter_call", "tool_search_call", "clock_call", "multi_agent_call"),
    *("video_metadata_call", "video_read_call"),
)
RESPONSES_RESULTS = (*(f"{kind}_output" for kind in RESPONSES_CALLS), "tool_search_output")
RESPONSES_NOTICES = (
    *("compaction", "reasoning_deadline", "current_time_reminder", "configuration_update"),
    *("mcp_list_tools", "additional_tools", "mcp_approval_response"),
)

# Bedrock names a block's kind by its one key.
BEDROCK_NOTICES = ("cachePoint", "toolAddition", "toolRemoval")
BEDROCK = (
    *("text", "image", "document", "video", "audio", "json", "toolUse", "toolResult", "searchResult"),
    *("guardContent", "citationsContent", "reasoningContent", *BEDROCK_NOTICES),
)

# The fields of a chat message in which servers put reasoning.
REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")

LANGCHAIN_CALLS = ("tool_call", "invalid_tool_call", "server_tool_call")

CALLS = (*ANTHROPIC_CALLS, *RESPONSES_CALLS, *LANGCHAIN_CALLS, "toolUse")
RESULTS = (*ANTHROPIC_RESULTS, *RESPONSES_RESULTS, "tool_result", "server_tool_result", "toolResult")
REASONING = (*ANTHROPIC_REASONING, "reasoning", "reasoningContent")
NOTICES = (*ANTHROPIC_NOTICES, *RESPONSES_NOTICES, *BEDROCK_NOTICES, "item_reference")
ITEMS = (*RESPONSES_CALLS, *RESPONSES_RESULTS, *RESPONSES_NOTICES, "reasoning", "item_reference")
