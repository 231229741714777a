openapi: 3.1.0
info: { title: Billing, version: "1" }
security: [{ key: [] }]
paths:
  /invoices:
    get:
      operationId: list_invoices
      summary: List the invoices.
      responses: { "200": { description: The invoices. } }
  /invoices/{number}/refunds:
    post:
      operationId: refund
      summary: Pay back part of an invoice.
      parameters: [{ name: number, in: path, required: true, schema: { type: integer } }]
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
  securitySchemes:
    key: { type: http, scheme: bearer }
