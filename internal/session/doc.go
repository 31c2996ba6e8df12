// Package session holds one client's conversation. It is the only place where
// pgwire, routing, merge and txn meet.
//
// A statement flows one way. simple.go or extended.go reads it and has it planned,
// which gives an execution. execute.go runs that: relay.go and share.go pass the
// client's bytes to one node, replica.go to one of its replicas, and each other
// kind of plan has a run function in a file of its own.
// Everything happens on the client's goroutine.
//
// A run function has these to work with:
//
//   - s.snapshot, s.scope, s.config and s.settings are fixed for the statement,
//     and s.ctx ends when the client cancels it.
//   - s.begin opens a transaction if the client has none. It commits when the
//     client's Query or batch ends. Without it each request commits by itself.
//   - s.join and s.joinAll give a node's branch: a connection with the client's
//     settings, inside its transaction. Branches are released for you.
//   - A branch queues requests with query and send, and reads their replies with
//     next, finish or rows. Nothing is written before the first read or flush.
//   - s.describe asks Postgres for a statement's parameters and columns, and
//     s.runInner plans and runs SQL with its answer going to a function.
//   - s.sendFields, s.emit and s.complete answer the client. Row limits, and the
//     extended protocol's other replies, are handled for you.
//   - A returned error reaches the client. Replies still due are then discarded,
//     and the transaction is aborted.
package session
