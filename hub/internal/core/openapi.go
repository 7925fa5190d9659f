package core

import (
	"cmp"
	"encoding"
	"encoding/json"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// The OpenAPI document is made from the routes and their Go types, so that no
// route can be served without being described.

type operation struct {
	Route

	in, out reflect.Type // nil where there is no JSON body
}

type document struct {
	OpenAPI    string                              `json:"openapi"`
	Info       map[string]string                   `json:"info"`
	Paths      map[string]map[string]pathOperation `json:"paths"`
	Components struct {
		Schemas         map[string]*schema           `json:"schemas"`
		SecuritySchemes map[string]map[string]string `json:"securitySchemes"`
	} `json:"components"`
}

type pathOperation struct {
	Summary     string                `json:"summary"`
	Description string                `json:"description"`
	Security    []map[string][]string `json:"security"`
	Parameters  []parameter           `json:"parameters,omitempty"`
	RequestBody *body                 `json:"requestBody,omitempty"`
	Responses   map[string]body       `json:"responses"`
}

type parameter struct {
	Name     string  `json:"name"`
	In       string  `json:"in"`
	Required bool    `json:"required,omitempty"`
	Schema   *schema `json:"schema"`
}

type body struct {
	Description string           `json:"description,omitempty"`
	Content     map[string]media `json:"content,omitempty"`
}

type media struct {
	Schema *schema `json:"schema,omitempty"`
}

type schema struct {
	Ref                  string             `json:"$ref,omitempty"`
	Type                 string             `json:"type,omitempty"`
	Format               string             `json:"format,omitempty"`
	Items                *schema            `json:"items,omitempty"`
	Properties           map[string]*schema `json:"properties,omitempty"`
	Required             []string           `json:"required,omitempty"`
	AdditionalProperties *schema            `json:"additionalProperties,omitempty"`
}

var accessDocs = map[Access]struct{ scheme, description string }{
	Admin:        {"token", "Needs an admin's token."},
	Tenant:       {"token", "Needs an admin's token, or a tenant's, which sees only that tenant's."},
	ClusterAgent: {"agent", "Needs the signature of a cluster role."},
	Agent:        {"agent", "Needs the signature of a cluster role or a node."},
	AnyKey:       {"agent", "Needs a signature by any key."},
	Public:       {"", "Open to anyone, unless the route checks a credential of its own."},
}

var wildcard = regexp.MustCompile(`\{(\w+)(?:\.\.\.)?\}`)

func (h *Hub) openAPI() *document {
	doc := &document{
		OpenAPI: "3.0.3",
		Info:    map[string]string{"title": "Lanyard hub", "version": "v1"},
		Paths:   map[string]map[string]pathOperation{},
	}
	doc.Components.Schemas = map[string]*schema{}
	doc.Components.SecuritySchemes = map[string]map[string]string{
		"token": {"type": "http", "scheme": "bearer"},
		"agent": {"type": "apiKey", "in": "header", "name": "Authorization", "description": "Lanyard-Agent v1.CLAIMS.SIGNATURE"},
	}
	for _, op := range h.operations {
		method, path, ok := strings.Cut(op.Pattern, " ")
		if !ok {
			continue
		}
		path = wildcard.ReplaceAllString(strings.TrimSuffix(path, "{$}"), "{$1}")
		if doc.Paths[path] == nil {
			doc.Paths[path] = map[string]pathOperation{}
		}
		doc.Paths[path][strings.ToLower(method)] = doc.describe(op, path)
	}
	return doc
}

func (doc *document) describe(op operation, path string) pathOperation {
	access := accessDocs[op.Access]
	described := pathOperation{Summary: op.Summary, Description: access.description, Security: []map[string][]string{}}
	if role := openRoutes[op.Pattern]; role != "" {
		described.Description += " The token may have the role " + string(role) + "."
	}
	if access.scheme != "" {
		described.Security = append(described.Security, map[string][]string{access.scheme: {}})
	}
	for _, match := range wildcard.FindAllStringSubmatch(path, -1) {
		described.Parameters = append(described.Parameters, parameter{Name: match[1], In: "path", Required: true, Schema: &schema{Type: "string"}})
	}
	for _, name := range op.Query {
		described.Parameters = append(described.Parameters, parameter{Name: name, In: "query", Schema: &schema{Type: "string"}})
	}
	for _, name := range op.Headers {
		described.Parameters = append(described.Parameters, parameter{Name: name, In: "header", Required: true, Schema: &schema{Type: "string"}})
	}
	if op.in != nil {
		described.RequestBody = &body{Content: doc.jsonContent(op.in)}
	}
	status := cmp.Or(op.Status, http.StatusOK)
	success := body{Description: http.StatusText(status)}
	if op.out != nil {
		success.Content = doc.jsonContent(op.out)
	} else if op.ContentType != "" {
		success.Content = map[string]media{op.ContentType: {}}
	}
	described.Responses = map[string]body{
		strconv.Itoa(status): success,
		"default":            {Description: "A refusal", Content: doc.jsonContent(reflect.TypeFor[hubapi.Error]())},
	}
	return described
}

func (doc *document) jsonContent(t reflect.Type) map[string]media {
	return map[string]media{"application/json": {Schema: doc.schemaOf(t)}}
}

// schemaOf describes how encoding/json writes a t.
func (doc *document) schemaOf(t reflect.Type) *schema {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return doc.schemaOf(t.Elem())
	case t == reflect.TypeFor[time.Time]():
		return &schema{Type: "string", Format: "date-time"}
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()), kind == reflect.Interface:
		return &schema{}
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]()), kind == reflect.String:
		return &schema{Type: "string"}
	case kind == reflect.Bool:
		return &schema{Type: "boolean"}
	case kind == reflect.Float32, kind == reflect.Float64:
		return &schema{Type: "number"}
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return &schema{Type: "string", Format: "byte"}
	case kind == reflect.Slice, kind == reflect.Array:
		return &schema{Type: "array", Items: doc.schemaOf(t.Elem())}
	case kind == reflect.Map:
		return &schema{Type: "object", AdditionalProperties: doc.schemaOf(t.Elem())}
	case kind == reflect.Struct:
		return doc.structSchema(t)
	}
	return &schema{Type: "integer"}
}

func (doc *document) structSchema(t reflect.Type) *schema {
	object := &schema{Type: "object", Properties: map[string]*schema{}}
	result := object
	if name := t.Name(); name != "" {
		result = &schema{Ref: "#/components/schemas/" + name}
		if doc.Components.Schemas[name] != nil {
			return result
		}
		doc.Components.Schemas[name] = object // before its fields, which may refer to it
	}
	doc.addFields(object, t)
	return result
}

func (doc *document) addFields(object *schema, t reflect.Type) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" && field.Type.Kind() == reflect.Struct {
			doc.addFields(object, field.Type)
		} else if field.IsExported() && name != "-" {
			name = cmp.Or(name, field.Name)
			object.Properties[name] = doc.schemaOf(field.Type)
			if !strings.Contains(options, "omit") {
				object.Required = append(object.Required, name)
			}
		}
	}
}
