package lakehouse

import (
	"cmp"
	"slices"

	"lakesync/schema"
)

// TriggerProperty is how many small files of like size a merge waits for.
const TriggerProperty = "lakesync.compaction.trigger"

const (
	defaultTrigger = 5
	// Below this, files count as of like size.
	tinyBytes = 64 << 10
	// A file with one dead row in this many is worn. It is also about how often
	// an updated row's bytes are written again for it.
	usualWornShare                    = 10
	backlogWornShare, backlogTriggers = 2, 8
	// mergeFiles bounds one rewrite, in files of the target size.
	mergeFiles = 4
)

// dueForMerging returns the files of one partition that are worth rewriting now.
//
// Small files merge with their like, so each row is rewritten a logarithmic
// number of times. A large file is rewritten once it is worn, and then takes
// the small ones in, since most of its lost rows are there.
//
// While there is a backlog of changes, what was rewritten would soon be worn
// again, and so it waits for much more.
func (s storage) dueForMerging(files []*dataFile, mode schema.Mode, backlog bool) []*dataFile {
	fileBytes, trigger, wornShare := s.fileBytes(), s.properties.GetInt(TriggerProperty, defaultTrigger), int64(usualWornShare)
	if backlog {
		wornShare, trigger = backlogWornShare, backlogTriggers*trigger
	}
	// An append-only table with dead rows is a history, in which each change has cost two rows already.
	if mode == schema.Append {
		wornShare = backlogWornShare
	}
	slices.SortFunc(files, func(a, b *dataFile) int { return cmp.Compare(a.liveBytes(), b.liveBytes()) })
	var worn, small []*dataFile
	for _, f := range files {
		if f.deadRows()*wornShare >= f.entry.file.Count() && f.entry.file.FileSizeBytes() >= min(fileBytes/4, 16*tinyBytes) {
			worn = append(worn, f)
		} else if f.liveBytes() < fileBytes/4 {
			small = append(small, f)
		}
	}
	if len(worn) > 0 {
		// So that a small worn file does not have much larger ones rewritten.
		small = slices.DeleteFunc(small, func(f *dataFile) bool { return f.liveBytes() > worn[len(worn)-1].entry.file.FileSizeBytes() })
		return upTo(slices.Concat(worn, small), mergeFiles*fileBytes)
	}
	for len(small) >= trigger {
		n, sum := 0, int64(0)
		for ; n < len(small) && (n == 0 || small[n].liveBytes() <= max(2*sum, tinyBytes)); n++ {
			sum += small[n].liveBytes()
		}
		if n >= trigger {
			return upTo(small[:n], mergeFiles*fileBytes)
		}
		small = small[n:]
	}
	return nil
}

func upTo(files []*dataFile, bytes int64) []*dataFile {
	for i, f := range files {
		bytes -= f.liveBytes()
		if bytes < 0 {
			return files[:i+1]
		}
	}
	return files
}

// dueForFullMerging returns the files of one partition that have dead rows or could be larger.
func dueForFullMerging(files []*dataFile, fileBytes int64) []*dataFile {
	files = slices.DeleteFunc(files, func(f *dataFile) bool { return f.deadRows() == 0 && f.entry.file.FileSizeBytes() >= fileBytes*3/4 })
	if len(files) == 1 && files[0].deadRows() == 0 {
		return nil
	}
	return files
}
