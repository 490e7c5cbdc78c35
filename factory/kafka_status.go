package factory

import (
	"slices"

	"lakesync/actions"
	"lakesync/cdc/kafka"
)

var kafkaStatus = command{
	name: "kafka_status", summary: "Tell how a job of mysql_sync_kafka or postgres_sync_kafka and its topics stand, from Kafka alone",
	example: "lakesync kafka_status --kafka_conf properties.bootstrap.servers=127.0.0.1:9092 --kafka_conf topic.prefix=cdc --max_lag 15min",
	factory: func() factory { return &kafkaStatusFactory{} },
}

// kafkaStatusFactory takes the job's whole kafka_conf, so that one set of flags serves both actions.
type kafkaStatusFactory struct {
	lakeLayer
	producerConf
	action actions.PublishStatus
}

func (k *kafkaStatusFactory) options() []option {
	return slices.Concat([]option{k.kafkaConf(), maxLagOption(&k.action.MaxLag)}, k.processOptions())
}

func (k *kafkaStatusFactory) build(out *actions.Output, console *actions.Console) (actions.Action, error) {
	k.client.Log, out.JSON = console.Log, k.asJSON
	if err := k.client.finish(); err != nil {
		return nil, err
	}
	k.action.Job, k.action.Output = k.producer.Prefix, *out
	k.action.Topics = &kafka.ProducerConfig{Connection: k.client.Connection, Prefix: k.producer.Prefix}
	return &k.action, nil
}
