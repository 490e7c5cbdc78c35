package factory

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Paimon reads a number without a unit as milliseconds or bytes. Such a number
// is taken only where nobody would have meant a larger unit by it.

// size parses bytes as Paimon does: every unit is a power of 1024.
func size(least int64) func(string) (int64, error) {
	const leastBare = 64 << 10
	return func(text string) (int64, error) {
		bare, err := strconv.ParseFloat(text, 64)
		if err == nil && bare > 0 && bare < leastBare {
			return 0, fmt.Errorf("%q needs a unit, as in %sMiB; a bare number is bytes", text, text)
		}
		bytes, err := units.RAMInBytes(text)
		if err != nil || bytes < least {
			return 0, fmt.Errorf("%q is not a size of at least %s", text, units.BytesSize(float64(least)))
		}
		return bytes, nil
	}
}

var (
	paimonDuration = regexp.MustCompile(`^(\d{1,15}) *([a-zµ]*)$`)
	bareNumber     = regexp.MustCompile(`^\d+$`)
	durationUnits  = map[time.Duration]string{
		24 * time.Hour: "d day days", time.Hour: "h hour hours", time.Minute: "m min minute minutes",
		time.Second: "s sec secs second seconds", time.Millisecond: " ms milli millis millisecond milliseconds",
		time.Microsecond: "µs micro micros microsecond microseconds", time.Nanosecond: "ns nano nanos nanosecond nanoseconds",
	}
)

// duration parses an interval or a timeout. People who count in milliseconds write
// multiples of 250, and those who count in seconds write 30, 60, 300 or 3600.
func duration(text string) (time.Duration, error) {
	return parseDuration(text, 250*time.Millisecond, "s", "min")
}

// longDuration parses an age or a long period. In milliseconds those are whole minutes, which 7, 3600 and 86400 are not.
func longDuration(text string) (time.Duration, error) {
	return parseDuration(text, time.Minute, "d", "h", "s")
}

// parseDuration reads Paimon's spelling ("3 min") and Go's ("1m30s"). A bare
// number has to be a multiple of step, or else the error offers the likely units.
func parseDuration(text string, step time.Duration, likely ...string) (time.Duration, error) {
	const century = 100 * 365 * 24 * time.Hour
	const unambiguous = 1e9 * time.Millisecond // as seconds it would be over 30 years
	d, _ := time.ParseDuration(text)           // zero if it is not Go's
	if match := paimonDuration.FindStringSubmatch(strings.ToLower(text)); match != nil {
		count, _ := strconv.ParseInt(match[1], 10, 64)
		for unit, spellings := range durationUnits {
			if slices.Contains(strings.Split(spellings, " "), match[2]) && count <= int64(century/unit) {
				d = time.Duration(count) * unit
			}
		}
	}
	if d <= 0 {
		return 0, fmt.Errorf("%q is not a positive duration, such as 500ms, 10s or 3min", text)
	}
	if number := strings.TrimSpace(text); bareNumber.MatchString(number) && d%step != 0 && d < unambiguous {
		return 0, fmt.Errorf("%q needs a unit, as in %s%s or %sms", text, number, strings.Join(likely, ", "+number), number)
	}
	return d, nil
}

// withUnitOfKey adds the unit to a bare number whose key names it, as request.timeout.ms does.
func withUnitOfKey(key, value string) string {
	if bareNumber.MatchString(value) && (strings.HasSuffix(key, ".ms") || strings.HasSuffix(key, "-ms")) {
		return value + "ms"
	}
	return value
}

// never is a timeout or an interval that is switched off.
const never = 10 * 365 * 24 * time.Hour

// zeroAs parses a duration that may be spelled as nothing, such as "0" or "0 ms".
func zeroAs(meaning time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		if strings.TrimRight(text, " acdehilmnorstuy") == "0" {
			return meaning, nil
		}
		return duration(text)
	}
}

func oneSecondOrMore(text string) (time.Duration, error) {
	d, err := duration(text)
	if err == nil && d < time.Second {
		return 0, fmt.Errorf("%q is less than 1s", text)
	}
	return d, err
}

// ago parses an age, as the time so long before now.
func ago(text string) (time.Time, error) {
	d, err := longDuration(text)
	return time.Now().Add(-d), err
}

// expiry is ago for the age at which rows are removed, where "6m" may mean months and would remove nearly all.
func expiry(text string) (time.Time, error) {
	if match := paimonDuration.FindStringSubmatch(strings.ToLower(text)); match != nil && match[2] == "m" {
		return time.Time{}, fmt.Errorf("%q may be minutes or months; write %smin, or months as days, such as 90d", text, match[1])
	}
	return ago(text)
}

// epochMillis refuses what would be a present-day time in another unit.
func epochMillis(text string) (time.Time, error) {
	millis, err := number[int64](0, 1<<53)(text)
	switch {
	case millis >= 1e9 && millis < 1e10:
		return time.Time{}, fmt.Errorf("%q is in January 1970; the unit is milliseconds, so for seconds write %d000", text, millis)
	case millis >= 1e15:
		return time.Time{}, fmt.Errorf("%q is after the year 30000; the unit is milliseconds, so for microseconds write %d", text, millis/1000)
	}
	return time.UnixMilli(millis), err
}

func share(text string) (float64, error) {
	if text == "1" {
		return 0, fmt.Errorf("%q needs a unit: write 1%% or 100%%", text)
	}
	digits, percent := strings.CutSuffix(text, "%")
	value, err := strconv.ParseFloat(digits, 64)
	if percent {
		value /= 100
	}
	if within := 0 <= value && value <= 1; err != nil || !within {
		return 0, fmt.Errorf("%q is not a share from 0 to 1, or from 0%% to 100%%", text)
	}
	return value, nil
}
