package catalog

// Sources is the code behind the functions and relations of a Snapshot whose
// Reach fields are still to be filled in. Those that it leaves out are final,
// may be shared with earlier snapshots, and must not be written to.
type Sources struct {
	// Functions has every function that is not built in.
	Functions map[*Function]*FunctionSource
	Relations map[*Relation]*RelationSource
	// ByOID has every function, built-in ones too.
	ByOID map[uint32]*Function
}

// FunctionSource is a function's code. It is immutable, and stays the same
// pointer from one snapshot to the next until the function changes.
type FunctionSource struct {
	Language string `json:"language"`
	// Body is pg_proc.prosrc, or a deparsed RETURN or BEGIN ATOMIC body.
	Body string `json:"body"`
	// Definition is the whole CREATE statement of a PL/pgSQL function.
	Definition string `json:"definition"`
	// Defaults lists the arguments' default expressions, with commas between.
	Defaults string `json:"defaults"`
	// Config holds the SET clauses, each as name=value.
	Config          []string `json:"config"`
	SecurityDefiner bool     `json:"security_definer"`
	Owner           string   `json:"owner"`
	// Extension names the extension that the function belongs to, if any.
	Extension string `json:"extension"`
	// Support has the OIDs of an aggregate's support functions.
	Support []uint32 `json:"support"`
}

// RelationSource is a relation's code, but for Relation.Definition and Column.Default.
type RelationSource struct {
	// Triggers runs parallel to Relation.Triggers.
	Triggers []TriggerSource `json:"trigger_sources"`
	// Policies are the USING and WITH CHECK expressions.
	Policies []string `json:"policies"`
	// Checks are the expressions of check constraints, domains, generated columns
	// and indexes that call a function that is not built in.
	Checks []string `json:"checks"`
	// Rules are whole CREATE RULE statements.
	Rules []string `json:"rules"`
}

// TriggerSource is what a trigger runs.
type TriggerSource struct {
	// Function is an OID, and Calls those of the user functions in its WHEN clause.
	Function uint32   `json:"function"`
	Calls    []uint32 `json:"calls"`
}
