package schema

import (
	"fmt"
	"regexp"
	"time"
)

var zoneOffset = regexp.MustCompile(`^(?:GMT|UTC|UT)?([+-])(\d{1,2})(?::?([0-5]\d))?$`)

// ParseZone reads a Java zone id.
func ParseZone(text string) (*time.Location, error) {
	if match := zoneOffset.FindStringSubmatch(text); match != nil {
		offset, err := time.ParseDuration(match[1] + match[2] + "h0" + match[3] + "m")
		if err == nil && offset.Abs() <= 18*time.Hour {
			return time.FixedZone(text, int(offset.Seconds())), nil
		}
	}
	if text == "Z" {
		return time.UTC, nil
	}
	location, err := time.LoadLocation(text)
	if err != nil || text == "" {
		return nil, fmt.Errorf("%q is not a time zone, such as Europe/Oslo, UTC or +08:00", text)
	}
	return location, nil
}
