// Package tunnel carries streams from a hub to an agent over one WebSocket
// that the agent opened.
//
// The agent runs a [Client]. The hub authenticates the request, calls [Upgrade]
// and opens streams with [Link.Dial]. Only the hub opens streams, and the
// agent's [Handler] decides what each target means.
//
// A [Stream] is a net.Conn with half-close and deadlines. Each has a window in
// each direction: a stalled one holds that much and delays no other. The window
// is 1.75 MiB, grows up to 16 MiB where a long link needs it, and is 256 KiB for
// a stream that is quiet or finds its link's or process's budget spent. So a
// process's stalled streams hold at most 512 MiB, plus 256 KiB each. A stream to
// a peer of the first release has a fixed 1.75 MiB, outside the budgets.
//
// A reader sees io.EOF only after every byte that was written; a stream that
// was cut reports an error instead.
//
// Both ends notice a silent link within six seconds, and give it up within three
// heartbeats. Each end also speaks the protocol of the first release. No URL or
// header is logged; remotedialer warns through logrus if it cannot close a stream.
//
// Streams are multiplexed by rancher/remotedialer, of which only the Session is
// used. Flow control, liveness, reconnecting and closing are done here, because
// the library's own can deadlock or lose data.
package tunnel
