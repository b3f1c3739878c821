"""How results and approvals look. Text from users, models, tools and rows always stays text."""
