package kafka

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// subscription is what a member tells the leader of a rebalance.
type subscription struct {
	// Topics are those that it has.
	Topics []string `json:"topics"`
	// Ties are sets of topics that it has found to feed one target.
	Ties [][]string `json:"ties"`
}

// balancer deals whole topics, where Kafka's own deal partitions: a table has one writer.
type balancer struct{ member *member }

// ProtocolName has the broker keep out the workers of other jobs, which would each get only a part of the topics.
func (b balancer) ProtocolName() string { return "lakesync-" + b.member.Job }

func (balancer) IsCooperative() bool { return false }

func (b balancer) JoinGroupMetadata(topics []string, _ map[string][]int32, _ int32) []byte {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	metadata := kmsg.NewConsumerMemberMetadata()
	metadata.Topics = topics
	metadata.UserData, _ = json.Marshal(b.member.wish) // text cannot fail
	return metadata.AppendTo(nil)
}

func (balancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	return kgo.ParseConsumerSyncAssignment(assignment)
}

func (b balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	group, err := kgo.NewConsumerBalancer(b, members)
	if err != nil {
		return nil, nil, err
	}
	return group, group.MemberTopics(), nil
}

func (balancer) Balance(group *kgo.ConsumerBalancer, partitions map[string]int32) kgo.IntoSyncAssignment {
	var wishes []subscription
	group.EachMember(func(_ *kmsg.JoinGroupResponseMember, metadata *kmsg.ConsumerMemberMetadata) {
		var w subscription
		_ = json.Unmarshal(metadata.UserData, &w) // without one it gets what is left
		wishes = append(wishes, w)
	})
	plan := group.NewPlan()
	for i, topics := range deal(slices.Sorted(maps.Keys(partitions)), wishes) {
		member, _ := group.MemberAt(i)
		for _, topic := range topics {
			for partition := range partitions[topic] {
				plan.AddPartition(member, topic, partition)
			}
		}
	}
	return plan
}

// deal gives each member about as many sets of tied topics as any other, and moves as few as that takes.
func deal(topics []string, wishes []subscription) [][]string {
	sets, owners := tied(topics, wishes), map[string]int{}
	for i, w := range wishes {
		for _, topic := range w.Topics {
			owners[topic] = i
		}
	}
	hands, counts := make([][]string, len(wishes)), make([]int, len(wishes))
	give := func(set []string, to int) { hands[to], counts[to] = append(hands[to], set...), counts[to]+1 }
	even, spare := len(sets)/len(wishes), len(sets)%len(wishes)
	var free [][]string
	for _, set := range sets {
		switch owner, owned := owners[set[0]]; {
		case owned && counts[owner] < even:
			give(set, owner)
		case owned && counts[owner] == even && spare > 0:
			give(set, owner)
			spare--
		default:
			free = append(free, set)
		}
	}
	for _, set := range free {
		give(set, slices.Index(counts, slices.Min(counts)))
	}
	return hands
}

// tied divides the topics into the sets that the ties join, in order.
func tied(topics []string, wishes []subscription) [][]string {
	parents := map[string]string{}
	root := func(topic string) string {
		for parents[topic] != "" {
			parents[topic], topic = cmp.Or(parents[parents[topic]], parents[topic]), parents[topic]
		}
		return topic
	}
	for _, w := range wishes {
		for _, tie := range w.Ties {
			for _, topic := range tie {
				if a, b := root(tie[0]), root(topic); a != b {
					parents[max(a, b)] = min(a, b)
				}
			}
		}
	}
	byRoot := map[string][]string{}
	for _, topic := range topics {
		byRoot[root(topic)] = append(byRoot[root(topic)], topic)
	}
	return slices.SortedFunc(maps.Values(byRoot), slices.Compare)
}
