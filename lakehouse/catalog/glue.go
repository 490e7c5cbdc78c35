package catalog

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/glue"
	"github.com/aws/aws-sdk-go-v2/service/glue/types"

	"lakesync/lakehouse/store"
)

// GlueConfig is that of AWS's Glue Data Catalog.
type GlueConfig struct {
	store.AWSSettings
	// ID is the account that owns the catalog, if not the caller's.
	ID string
}

type glueRegistry struct {
	client       *glue.Client
	id, database *string
}

func openGlue(ctx context.Context, cfg GlueConfig, database string) (registry, error) {
	sdk, err := cfg.Config(ctx)
	if err != nil {
		return nil, err
	} else if sdk.Region == "" {
		return nil, errors.New("no AWS region is set; give glue.region in --catalog_conf, or set AWS_REGION")
	}
	g := &glueRegistry{database: &database, client: glue.NewFromConfig(sdk, func(o *glue.Options) {
		o.HTTPClient = o.HTTPClient.(*awshttp.BuildableClient).WithTimeout(time.Minute)
		o.BaseEndpoint = cfg.EndpointOr(o.BaseEndpoint)
	})}
	if cfg.ID != "" {
		g.id = &cfg.ID
	}
	return g, nil
}

func (*glueRegistry) close() {}

func glueFailure(cause error) error {
	if cause == nil {
		return nil
	}
	err := store.AsAWSError(cause)
	status, code := err.Status, err.Code
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	switch {
	case code == "EntityNotFoundException":
		return fmt.Errorf("%w: %w", errNotFound, err)
	case code == "AlreadyExistsException", code == "ConcurrentModificationException", code == "VersionMismatchException":
		return ErrConflict
	case throttled, store.IsPassing(status), code == "OperationTimeoutException", code == "ExpiredTokenException":
		return store.Unavailable(err)
	case status == http.StatusForbidden, slices.Contains([]string{"AccessDeniedException", "UnrecognizedClientException", "InvalidSignatureException"}, code):
		return fmt.Errorf("access is denied; check glue.access-key-id and glue.secret-access-key, or whichever credentials stand in for them: %w", err)
	}
	return err
}

func (g *glueRegistry) databases(ctx context.Context) (names []string, err error) {
	for pages := glue.NewGetDatabasesPaginator(g.client, &glue.GetDatabasesInput{CatalogId: g.id}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, glueFailure(err)
		}
		for _, database := range page.DatabaseList {
			names = append(names, aws.ToString(database.Name))
		}
	}
	return names, nil
}

func (g *glueRegistry) tables(ctx context.Context) (names []string, err error) {
	for pages := glue.NewGetTablesPaginator(g.client, &glue.GetTablesInput{CatalogId: g.id, DatabaseName: g.database}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		err = glueFailure(err)
		if errors.Is(err, errNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		for _, t := range page.TableList {
			if _, err := pointerIn(t.Parameters, ""); err == nil {
				names = append(names, aws.ToString(t.Name))
			}
		}
	}
	return names, nil
}

func (g *glueRegistry) home(ctx context.Context) (string, bool, error) {
	out, err := g.client.GetDatabase(ctx, &glue.GetDatabaseInput{CatalogId: g.id, Name: g.database})
	err = glueFailure(err)
	if errors.Is(err, errNotFound) {
		return "", false, nil
	} else if err != nil {
		return "", false, err
	}
	return aws.ToString(out.Database.LocationUri), true, nil
}

func (g *glueRegistry) makeDatabase(ctx context.Context, location string) error {
	database := &types.DatabaseInput{Name: g.database}
	if location != "" {
		database.LocationUri = &location
	}
	_, err := g.client.CreateDatabase(ctx, &glue.CreateDatabaseInput{CatalogId: g.id, DatabaseInput: database})
	err = glueFailure(err)
	if errors.Is(err, ErrConflict) {
		return nil
	}
	return err
}

func (g *glueRegistry) get(ctx context.Context, name string) (*types.Table, error) {
	out, err := g.client.GetTable(ctx, &glue.GetTableInput{CatalogId: g.id, DatabaseName: g.database, Name: &name})
	err = glueFailure(err)
	if errors.Is(err, errNotFound) {
		return nil, ErrNoTable
	} else if err != nil {
		return nil, err
	}
	return out.Table, nil
}

func (g *glueRegistry) lookUp(ctx context.Context, name string) (string, error) {
	t, err := g.get(ctx, name)
	if err != nil {
		return "", err
	}
	return pointerIn(t.Parameters, name)
}

func (g *glueRegistry) swap(ctx context.Context, name, from string, to pointed) error {
	if from == "" {
		_, err := g.client.CreateTable(ctx, &glue.CreateTableInput{CatalogId: g.id, DatabaseName: g.database, TableInput: glueTable(&types.Table{Name: &name}, from, to)})
		return glueFailure(err)
	}
	t, err := g.get(ctx, name)
	if errors.Is(err, ErrNoTable) || err == nil && t.Parameters[pointerParameter] != from {
		return ErrConflict
	} else if err != nil {
		return err
	}
	// An archived version for each commit would soon reach the account's quota.
	_, err = g.client.UpdateTable(ctx, &glue.UpdateTableInput{
		CatalogId: g.id, DatabaseName: g.database, TableInput: glueTable(t, from, to), VersionId: t.VersionId, SkipArchive: new(true),
	})
	return glueFailure(err)
}

func (g *glueRegistry) remove(ctx context.Context, name string) error {
	_, err := g.client.DeleteTable(ctx, &glue.DeleteTableInput{CatalogId: g.id, DatabaseName: g.database, Name: &name})
	return glueFailure(err)
}

// glueTable keeps what people have written about a table and its columns.
func glueTable(old *types.Table, from string, to pointed) *types.TableInput {
	comments := map[string]*string{}
	if old.StorageDescriptor != nil {
		for _, column := range old.StorageDescriptor.Columns {
			comments[aws.ToString(column.Name)] = column.Comment
		}
	}
	storage := &types.StorageDescriptor{Location: new(to.metadata.Location())}
	for _, field := range to.metadata.CurrentSchema().Fields() {
		storage.Columns = append(storage.Columns, types.Column{
			Name: &field.Name, Type: new(hiveType(field.Type)), Comment: comments[field.Name],
			Parameters: map[string]string{
				"iceberg.field.id": strconv.Itoa(field.ID), "iceberg.field.optional": strconv.FormatBool(!field.Required), "iceberg.field.current": "true",
			},
		})
	}
	return &types.TableInput{
		Name: old.Name, Description: old.Description, Owner: old.Owner, TableType: new("EXTERNAL_TABLE"),
		Parameters: withPointer(old.Parameters, from, to.path), StorageDescriptor: storage,
	}
}
