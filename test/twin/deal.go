package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/apivip/apivip/test/outage"
)

// A plan is all that it takes to play a round again. Its seed chooses the victims, the timing,
// etcd's leader, and whether etcd failover is on.
type plan struct {
	seed  uint64
	kinds []kind
}

const noFault = "none"

func (p plan) names() string {
	var names []string
	for _, k := range p.kinds {
		names = append(names, k.name)
	}
	return cmp.Or(strings.Join(names, ","), noFault)
}

func parseKinds(names string) (kinds []kind, err error) {
	if names == noFault {
		return nil, nil
	}
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(catalogue, func(k kind) bool { return k.name == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not among the faults that -list prints", name)
		}
		kinds = append(kinds, catalogue[i])
	}
	return kinds, nil
}

// A dealer makes the plans of a run.
type dealer struct {
	named    [][]kind
	dealt    int
	seed     uint64
	random   *rand.Rand
	deck     outage.Deck
	partners []kind
}

func newDealer(o options) *dealer {
	d := &dealer{named: o.faults, seed: o.seed, random: rand.New(rand.NewPCG(o.seed, 0)), deck: outage.Deck{Size: len(catalogue)}}
	d.partners = slices.DeleteFunc(slices.Clone(catalogue), func(k kind) bool { return k.effect != needsFailover })
	return d
}

// deal gives a tenth of the rounds no fault, and about half of the others two.
func (d *dealer) deal(r *rig) plan {
	p := plan{seed: d.seed + uint64(d.dealt)}
	d.dealt++
	if len(d.named) > 0 {
		p.kinds = d.named[(d.dealt-1)%len(d.named)]
		return p
	}
	if d.random.IntN(10) == 0 {
		return p
	}
	first := catalogue[d.deck.Top(d.random)]
	d.deck.Take()
	p.kinds = []kind{first}
	with := func(second kind) plan { return plan{p.seed, []kind{first, second}} }
	switch luck := d.random.IntN(3); {
	case first.effect == hampersAgents && luck > 0: // which shows little until there is something to fail over from
		if pair := with(d.partners[d.random.IntN(len(d.partners))]); r.fits(pair) {
			return pair
		}
	case first.effect != hampersAgents && luck == 0:
		if pair := with(catalogue[d.deck.Top(d.random)]); r.fits(pair) {
			d.deck.Take()
			return pair
		}
	}
	return p
}

// fits reports whether the plan's faults can stand together.
func (r *rig) fits(p plan) bool {
	s := r.newStage()
	defer s.remove()
	_, err := s.draw(p)
	return err == nil
}

// draw makes every choice of a round. Where two faults need the same part, it draws their victims again.
func (s *stage) draw(p plan) (round outage.Round, err error) {
	const tries = 20
	for try := range uint64(tries) {
		s.Random, round = rand.New(rand.NewPCG(p.seed, 1+try)), nil
		s.leader, s.failover = s.AnySeat(), s.options.failover.or(s.Random.IntN(3) > 0)
		for _, k := range p.kinds {
			f := k.draw(s)
			f.Kind = k.name
			round.Add(f)
		}
		if len(round) == len(p.kinds) {
			return round, nil
		}
	}
	return nil, fmt.Errorf("the faults %s cannot stand together", p.names())
}

// A failoverChoice is the value of -etcd-failover.
type failoverChoice string

const (
	drawn       failoverChoice = ""
	failoverOn  failoverChoice = "on"
	failoverOff failoverChoice = "off"
)

func (c failoverChoice) or(draw bool) bool { return c == failoverOn || c == drawn && draw }

func (c *failoverChoice) String() string { return string(*c) }

func (c *failoverChoice) Set(text string) error {
	*c = failoverChoice(text)
	if *c != failoverOn && *c != failoverOff {
		return errors.New("it must be on or off")
	}
	return nil
}
