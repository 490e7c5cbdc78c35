package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/integration/rig"
)

// documentShop is a replica set with a collection of orders, and the lake of its sync.
type documentShop struct {
	*mongo.Collection
	*orders
	server *rig.MongoDB
	lake   *tool
}

// benchMongoDB sets the copy beside the driver's own reading, and the catch-up beside the change stream's, first without post-images and then with them.
func benchMongoDB(ctx context.Context, s *stage) error {
	server, err := rig.StartMongoDB(1, "--wiredTigerCacheSizeGB", "8", "--oplogSize", "8000")
	defer server.Remove()
	if err != nil {
		return err
	}
	sh := &documentShop{server.Database("shop").Collection("orders"), newOrders(integerKey), server, &tool{dir: filepath.Join(s.scratch, "lake")}}
	if err := sh.write(ctx, *rows, sh.insertion); err != nil {
		return err
	}
	results := []result{{name: "the driver", rows: *rows}, {name: "lakesync, document", rows: *rows}, {name: "lakesync, dynamic", rows: *rows}}
	for range *runs {
		err := timeCall(&results[0], func() error { return sh.readAll(ctx) })
		for i, mode := range []string{"document", "dynamic"} {
			err = errors.Join(err, os.RemoveAll(sh.lake.dir), os.RemoveAll(sh.lake.cache()), sh.time(ctx, &results[1+i], "sync", "--mongodb_conf", "schema.start.mode="+mode))
		}
		if err != nil {
			return err
		}
	}
	reportCosts("Copy from MongoDB", results...)

	for _, hasImages := range []bool{false, true} {
		if err := sh.catchUp(ctx, hasImages); err != nil {
			return err
		}
	}
	return nil
}

func (sh *documentShop) catchUp(ctx context.Context, hasImages bool) error {
	changes, kept := *rows/2, sh.lake.dir+".before"
	reply, err := sh.Database().RunCommand(ctx, bson.D{{Key: "collMod", Value: "orders"}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": hasImages}}}).Raw()
	if err != nil {
		return err
	}
	var from bson.Timestamp
	from.T, from.I = reply.Lookup("operationTime").Timestamp()
	if err := errors.Join(sh.write(ctx, changes, sh.change), os.RemoveAll(kept), os.Rename(sh.lake.dir, kept)); err != nil {
		return err
	}
	results := []result{{name: "the stream", rows: changes}, {name: "lakesync", rows: changes}}
	for range *runs {
		err := errors.Join(timeCall(&results[0], func() error { return sh.watch(ctx, from, hasImages) }),
			os.RemoveAll(sh.lake.dir), os.CopyFS(sh.lake.dir, os.DirFS(kept)), sh.lake.forget(), sh.time(ctx, &results[1], "sync"))
		if err != nil {
			return err
		}
	}
	reportCosts(fmt.Sprint("Catch-up, post-images ", hasImages), results...)
	return sh.time(ctx, &result{}, "verify") // which fails on any difference
}

// timeCall adds a run in this process to a result.
func timeCall(r *result, call func() error) error {
	syscall.Sync()
	before, err := cpuTime(os.Getpid())
	began := time.Now()
	err = errors.Join(err, call())
	wall := time.Since(began)
	after, failure := cpuTime(os.Getpid())
	r.runs = append(r.runs, measurement{wall: wall, cpu: after - before})
	return errors.Join(err, failure)
}

func (sh *documentShop) time(ctx context.Context, r *result, verb string, flags ...string) error {
	syscall.Sync()
	p, err := start(ctx, slices.Concat(sh.lake.action("mongodb_"+verb+"_database", "--until", "caught_up"), flags, []string{
		"--mongodb_conf", "hosts=" + sh.server.Hosts(), "--mongodb_conf", "username=" + rig.User, "--mongodb_conf", "password=" + rig.SecretKey, "--mongodb_conf", "database=shop",
	}))
	if err != nil {
		return err
	}
	m, err := p.wait()
	r.runs = append(r.runs, m)
	return err
}

func (sh *documentShop) readAll(ctx context.Context) error {
	cursor, err := sh.Find(ctx, bson.D{})
	if err != nil {
		return err
	}
	count := 0
	for cursor.Next(ctx) {
		count++
	}
	if count != *rows {
		return errors.Join(cursor.Err(), fmt.Errorf("the driver has read %d documents", count))
	}
	return nil
}

// watch reads the stream to its end, with the document of each update.
func (sh *documentShop) watch(ctx context.Context, from bson.Timestamp, hasImages bool) error {
	documents := map[bool]options.FullDocument{false: options.UpdateLookup, true: options.Required}[hasImages]
	stream, err := sh.Watch(ctx, bson.A{}, options.ChangeStream().SetStartAtOperationTime(&from).SetFullDocument(documents).SetMaxAwaitTime(10*time.Millisecond))
	if err != nil {
		return err
	}
	defer stream.Close(ctx)
	count := 0
	for stream.TryNext(ctx) {
		count++
	}
	if count < *rows/2*9/10 { // a few changes are of deleted orders
		return errors.Join(stream.Err(), fmt.Errorf("the stream has ended after %d events", count))
	}
	return nil
}

// write makes so many changes, and waits until the server has them on its disk.
func (sh *documentShop) write(ctx context.Context, count int, next func(i int) mongo.WriteModel) error {
	const perRequest = 10_000
	for done := 0; done < count; done += perRequest {
		models := make([]mongo.WriteModel, min(perRequest, count-done))
		for i := range models {
			models[i] = next(i)
		}
		if _, err := sh.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false)); err != nil {
			return err
		}
	}
	return sh.server.Admin(bson.D{{Key: "fsync", Value: 1}})
}

// change makes 3 inserts, 5 updates and 2 deletes in every ten.
func (sh *documentShop) change(i int) mongo.WriteModel {
	someOrder := bson.M{"_id": objectID(1 + sh.random.IntN(*rows))}
	switch {
	case i%10 < 3:
		return sh.insertion(i)
	case i%10 < 8:
		return mongo.NewUpdateOneModel().SetFilter(someOrder).SetUpdate(bson.M{"$set": bson.M{"status": sh.status()}, "$currentDate": bson.M{"updated": true}})
	}
	return mongo.NewDeleteOneModel().SetFilter(someOrder)
}

func orderTime(order int) time.Time { return time.Unix(1_700_000_000+int64(order)*15, 0) }

// objectID is as a driver makes them: the time, a number of the process, and a counter.
func objectID(order int) (id bson.ObjectID) {
	binary.BigEndian.PutUint32(id[:], uint32(orderTime(order).Unix()))
	binary.BigEndian.PutUint64(id[4:], 0x5ca1ab1e5a<<24|uint64(order)&0xffffff)
	return id
}

// insertion has the fields of the other benchmarks' orders, in MongoDB's types, with the address as a document.
func (sh *documentShop) insertion(int) mongo.WriteModel {
	sh.made++
	r, created := sh.random, orderTime(sh.made).Add(time.Duration(sh.random.Int64N(15e9)))
	amount, _ := bson.ParseDecimal128(fmt.Sprintf("%d.%02d", r.IntN(5000), r.IntN(100))) // it is a number
	order := bson.D{
		{Key: "_id", Value: objectID(sh.made)}, {Key: "customer_id", Value: sh.customer()},
		{Key: "reference", Value: fmt.Sprintf("%016x%016x", r.Uint64(), r.Uint64())}, {Key: "status", Value: sh.status()},
		{Key: "currency", Value: sh.pick("EUR", "USD", "GBP", "JPY", "CNY")}, {Key: "quantity", Value: 1 + r.IntN(20)}, {Key: "amount", Value: amount},
		{Key: "email", Value: sh.pick(sh.words...) + "." + sh.pick(sh.words...) + "@" + sh.pick(sh.words[:50]...) + ".example"},
		{Key: "address", Value: bson.D{{Key: "street", Value: fmt.Sprint(1+r.IntN(300), " ", sh.phrase(3))}, {Key: "zip", Value: fmt.Sprintf("%05d", r.IntN(100_000))}}},
		{Key: "created", Value: created}, {Key: "updated", Value: created.Add(time.Duration(r.Int64N(int64(240 * time.Hour))))},
	}
	if r.IntN(4) > 0 {
		order = append(order, bson.E{Key: "note", Value: sh.phrase(3 + r.IntN(10))})
	}
	return mongo.NewInsertOneModel().SetDocument(order)
}
