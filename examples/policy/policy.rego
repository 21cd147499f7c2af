# Who may change the CRM. The input is {"role": ..., "tool": ..., "arguments": [...]}.
package approvals

default allow := false

# Every role may log an interaction.
allow if {
	input.role in {"intern", "sales", "manager"}
	input.tool == "crm"
	input.arguments[0] == "log"
}

allow if {
	input.tool == "crm"
	input.arguments[0] == "update"
	input.arguments[2] in statuses[input.role]
}

# Only a manager closes a deal.
statuses := {
	"sales": {"contacted", "qualified"},
	"manager": {"new", "contacted", "qualified", "won", "lost"},
}
