; What the static checks look for in a script's syntax tree.

[(import_statement) (import)] @import
((meta_property) @import (#match? @import "^import"))
(export_statement) @export

(throw_statement) @thrown
(object (spread_element) @spread)

(call_expression
  function: (identifier) @callee (#eq? @callee "workflow")
  arguments: (arguments . [(string) (template_string) (object)] @child))

(call_expression
  function: (member_expression) @member (#match? @member "^(Date\\s*\\.\\s*now|Math\\s*\\.\\s*random)$")) @unrepeatable
(call_expression function: (identifier) @callee (#eq? @callee "Date")) @unrepeatable
(new_expression constructor: (identifier) @callee (#eq? @callee "Date")) @new_date

(call_expression
  function: (identifier) @callee (#eq? @callee "agent")
  arguments: (arguments (object) @agent_options))
(object (pair key: (_) @key (#match? @key "^.?reasoningLevel.?$"))) @has_level
