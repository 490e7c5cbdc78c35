// Package kafka reads topics as streams of changes, divides them among the
// members of a consumer group, and writes a database's changes to topics.
package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// Connection says how to reach a cluster.
type Connection struct {
	Brokers []string
	// Options hold the client's name, its TLS and its SASL.
	Options []kgo.Opt
	// Timeout is how long a request is retried before the cluster counts as unavailable.
	Timeout time.Duration
	Log     *slog.Logger
}

// Config is what a job reads.
type Config struct {
	Connection
	formats.Config
	// Topics is nil if Pattern selects them.
	Topics  []string
	Pattern *schema.Pattern
	// Discovery is how often to look for new topics and partitions.
	Discovery time.Duration
	Startup   Startup
	// SkipLost goes on past offsets that retention has removed.
	SkipLost bool

	// Group is empty for none.
	Group string
	// Job tells this job from any other, with which it must not share a group.
	Job                       string
	SessionTimeout, Heartbeat time.Duration

	Selection      schema.Selection
	Shape          schema.Shape
	Naming         schema.Naming
	ExcludeColumns *schema.Pattern
	// HasSecrets means that a message may have values which the job keeps out of the lake.
	HasSecrets bool
	// Unnamed takes a message that names no table for one of a table named as its topic.
	Unnamed bool
	// Metadata are the columns that say which record a row came from.
	Metadata       []Metadata
	MetadataPrefix string
	// PassMalformed delivers a message that cannot be read as cdc.Malformed, and does not stop at it.
	PassMalformed bool
	// KeepsTruncated means that truncations are ignored, so that their order does not matter.
	KeepsTruncated bool
	// BufferBytes is the memory for records that have been fetched.
	BufferBytes int64
}

// Check finds what is wrong with the settings, without connecting.
func (c Connection) Check() error {
	return kgo.ValidateOpts(append(slices.Clip(c.Options), kgo.SeedBrokers(c.Brokers...))...)
}

func (c Connection) connect(ctx context.Context, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.WithContext(ctx), kgo.RetryTimeout(c.Timeout), kgo.DisableClientMetrics(), kgo.MetadataMinAge(time.Second / 4),
	}, c.Options, options)...)
}

// explain adds the remedy to an error of the client, and marks one that may pass.
func (c Connection) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	at := "Kafka at " + strings.Join(c.Brokers, ",")
	refusal, answered := errors.AsType[*kerr.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	_, lost := errors.AsType[net.Error](err)
	switch {
	case untrusted:
		return fmt.Errorf("%s: %w; give the CA certificate of the brokers in properties.ssl.truststore.location", at, err)
	case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("%s: %w; check properties.security.protocol, properties.sasl.mechanism and properties.sasl.jaas.config", at, err)
	case answered && strings.HasSuffix(refusal.Message, "AUTHORIZATION_FAILED"):
		return fmt.Errorf("%s: %w; grant the access that docs/kafka.md lists", at, err)
	case hungUp, !lost && !answered:
		return fmt.Errorf("%w: %s: %w; if that lasts, check properties.security.protocol", cdc.ErrUnavailable, at, err)
	case lost, refusal.Retriable:
		return fmt.Errorf("%w: %s: %w", cdc.ErrUnavailable, at, err)
	}
	return fmt.Errorf("%s: %w", at, err)
}
