package model

import (
	"net/netip"
	"slices"
)

// MaxExtraVIPs leaves room for two Service and two loopback addresses.
const MaxExtraVIPs = MaxVIPs - 4

// NamedVIP is an extra VIP at each address of a DNS name.
type NamedVIP struct {
	Host string
	Port uint16
	Pool Pool
}

// Answer is one address of a DNS name.
type Answer struct {
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
}

// Resolved has the present DNS answers for the extra VIPs' names. A name with no answer keeps its last ones.
type Resolved struct{ Answers []Answer }

// WithAnswers returns the settings with an extra VIP for each address of each name. It also returns the
// addresses for which there was no room. An address that is already a VIP is left as it is.
func (s Settings) WithAnswers(answers []Answer) (_ Settings, over []netip.AddrPort) {
	s.ExtraVIPs, s.PooledVIPs = slices.Clip(s.ExtraVIPs), slices.Clip(s.PooledVIPs)
	for _, named := range s.NamedVIPs {
		for _, answer := range answers {
			switch address := netip.AddrPortFrom(answer.Address, named.Port); {
			case answer.Host != named.Host || !Dialable(address) || slices.Contains(s.VIPs(nil), address):
			case len(s.ExtraVIPs)+len(s.PooledVIPs) >= MaxExtraVIPs:
				over = append(over, address)
			case named.Pool.Extra():
				s.PooledVIPs = append(s.PooledVIPs, PooledVIP{Address: address, Pool: named.Pool})
			default:
				s.ExtraVIPs = append(s.ExtraVIPs, address)
			}
		}
	}
	return s, over
}

// Recalling returns the settings with the answers that a node remembers.
func (s Settings) Recalling(memory Memory) Settings {
	s, _ = s.WithAnswers(memory.Answers)
	return s
}
