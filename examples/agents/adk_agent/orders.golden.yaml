scenarios:
  - scenario_id: two_orders_and_a_refund
    turns:
      - { input: "Where are 1042 and 9001?", expected_response: 1042 shipped on Monday }
      - { input: Refund the first one., expected_response: refunded }
    expected_trajectory:
      - any_order: [lookup_order, { name: lookup_order, fails: true }]
      - { name: issue_refund, arguments: { order: "1042" } }
