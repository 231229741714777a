openapi: 3.1.0
info: { title: Billing, version: "1" }
security: [{ key: [] }]
paths:
  /invoices/{number}:
    get:
      operationId: get_invoice
      summary: Look up an invoice.
      parameters: [{ $ref: "#/components/parameters/number" }]
      responses: { "200": { description: The invoice. } }
  /invoices/{number}/refunds:
    post:
      operationId: refund
      summary: Pay back part of an invoice.
      parameters: [{ $ref: "#/components/parameters/number" }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [cents]
              properties: { cents: { type: integer, minimum: 1 } }
      responses: { "200": { description: The invoice after the refund. } }
components:
  parameters:
    number: { name: number, in: path, required: true, schema: { type: integer } }
  securitySchemes:
    key: { type: http, scheme: bearer }
