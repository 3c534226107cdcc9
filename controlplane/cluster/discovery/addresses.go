package discovery

import "net/netip"

// parseIP returns an invalid address if the text is not an IP address.
func parseIP(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip.Unmap()
}

// withPort joins each valid IP address to the port. It returns nothing for an invalid port.
func withPort(ips []string, port int32) []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, text := range ips {
		if ip := parseIP(text); ip.IsValid() && port > 0 && port < 1<<16 {
			addresses = append(addresses, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return addresses
}

// httpsPort picks the port named https, or else the first.
func httpsPort[P any](ports []P, read func(P) (name string, number int32)) int32 {
	var chosen int32
	for i, port := range ports {
		if name, number := read(port); i == 0 || name == "https" {
			chosen = number
		}
	}
	return chosen
}
