"""Ready-made tools. A preset can name any of them without registering it."""

READY_MADE: dict[str, str] = {
    "calculate": "signoff.tools.toolkits.math",
    "get_weather": "signoff.tools.toolkits.weather",
    "send_email": "signoff.tools.toolkits.mail",
    "find_customer": "signoff.tools.toolkits.crm",
    "get_customer": "signoff.tools.toolkits.crm",
    "search_customers": "signoff.tools.toolkits.crm",
    "list_accounts": "signoff.tools.toolkits.crm",
    "list_conversations": "signoff.tools.toolkits.crm",
    "list_messages": "signoff.tools.toolkits.crm",
    "search_messages": "signoff.tools.toolkits.crm",
    "get_translation": "signoff.tools.toolkits.crm",
    "save_translation": "signoff.tools.toolkits.crm",
    "tag_customer": "signoff.tools.toolkits.crm",
    "untag_customer": "signoff.tools.toolkits.crm",
    "mark_messages_read": "signoff.tools.toolkits.crm",
    "save_chat_history": "signoff.tools.toolkits.crm",
    "upsert_customers": "signoff.tools.toolkits.crm",
    "merge_customers": "signoff.tools.toolkits.crm",
}
"""The module that holds each tool, as an attribute of the same name. It is imported on first use."""
