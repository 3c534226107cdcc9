package model

// Rebalance orders the connections of rebalance.commands home, each at a quiet moment.
// The zero value is no order.
type Rebalance struct{ Due Instant }

// Rebalanced is the end of one, unless it is called off.
type Rebalanced struct {
	Order Rebalance
	Even  bool // all were at home, so nothing was done
}

// Zoned gives the zone of this machine's Node, which may have none.
type Zoned struct{ Zone string }

func (Rebalanced) event() {}
func (Zoned) event()      {}
